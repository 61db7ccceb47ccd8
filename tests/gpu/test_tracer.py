"""The tracers under DDP and FSDP2 with NCCL, where torch uses streams of its own."""

import pytest

from gpu_repro.probe.protocol.events import OpDiffered, StreamCreated, StreamRace, TracerFailed
from probing import script, sound

pytestmark = pytest.mark.gpu

SHARDED = """
    import torch.distributed as dist
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    side, host = torch.cuda.Stream(), torch.randn(4, 1024, 256).pin_memory()

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.project = nn.Linear(256, 768)

        def forward(self, x):
            heads = self.project(x).unflatten(2, (3, 4, 64)).permute(2, 0, 3, 1, 4).bfloat16()
            return x + nn.functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)

    model = nn.Sequential(Block(), Block()).cuda()
    if WRAPPER == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    else:
        mesh = dist.device_mesh.init_device_mesh("cuda", (1,))
        for part in (*model, model):
            fully_shard(part, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(5):
        with torch.cuda.stream(side):
            batch = host.cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        batch.record_stream(torch.cuda.current_stream())
        optimizer.zero_grad()
        model(batch).float().square().mean().backward()
        optimizer.step()
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("wrapper", ["ddp", "fsdp2"])
def test_torchs_own_streams_are_neither_recorded_nor_blamed(project, wrapper):
    result = project.run(script(SHARDED.replace("WRAPPER", repr(wrapper))), check_streams=True)
    assert sound(result).step_count == 5
    assert [event.site.line for event in result.events(StreamCreated)] == [project.line_of("side, host = ")]
    assert result.events(StreamRace) == result.events(TracerFailed) == []


def test_the_race_in_attentions_backward_pass_is_found_under_fsdp2(project):
    result = project.run(script(SHARDED.replace("WRAPPER", "'fsdp2'")), replay_ops=True, focus=4)
    sound(result)
    found = {(event.site.line, event.backward, "attention" in event.op) for event in result.events(OpDiffered)}
    assert found == {(project.line_of("scaled_dot_product_attention"), True, True)}
    assert not result.events(TracerFailed)
