"""What the tracers find in real scripts, and that they leave the results alone."""

import os
import subprocess
import sys

import pytest

from gpu_repro.compare.divergence import compare
from gpu_repro.compare.traced_ops import EntryKind, find_entry
from gpu_repro.probe.protocol.events import OpDiffered, OpRefused, TracerFailed
from gpu_repro.probe.protocol.settings import EVERY_OP
from probing import DEVICES, printed, script, sound

PLAIN = os.environ | {"GPU_REPRO_SEED": "1"}


def test_numbers_that_stand_for_tensors_keep_their_type_promotion(project):
    body = """
        torch.set_num_threads(2)
        table, small = torch.randn(8, 64, requires_grad=True), torch.tensor(9, dtype=torch.int8)
        print("got", repr(small // 4), repr(small // 2.5), repr(small // True), repr(torch.isin(9, small)))
        for _ in range(4):
            rows = table[torch.randint(32, (80_000,)) // 4]
            (rows * torch.randn_like(rows)).sum().backward()
    """
    result = project.run(script(body), replay_ops=True)
    sound(result)
    assert printed(result, "got") == ["tensor(2, dtype=torch.int8) tensor(3.) tensor(9, dtype=torch.int8) tensor(True)"]
    assert [event.site.line for event in result.events(OpDiffered)] == [project.line_of("rows = ")]


BROKEN_HASH = """
    import sys
    hashing = sys.modules["_gpu_repro_probe.trace.hash_buffer"]
    fingerprint, calls = hashing.cpu_fingerprint, []

    def sometimes_fails(tensor):
        calls.append(None)
        if len(calls) % 3 == 0:
            raise KeyError("planted")
        return fingerprint(tensor)

    hashing.cpu_fingerprint = sometimes_fails
"""
BROKEN_ORIGINS = """
    import sys
    sys.modules["_gpu_repro_probe.trace.op_origins"].Origins._read_stack = lambda *_: {}["planted"]
"""
STATEFUL = """
    model, counts = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.RReLU()), torch.zeros(3)
    for _ in range(4):
        counts.index_add_(0, torch.tensor([0, 0, 2]), torch.ones(3))
        model(torch.randn(8, 4)).square().sum().backward()
    try:
        counts.index_add_(0, torch.tensor([7]), torch.ones(1))
    except Exception as error:
        print("got", type(error).__name__, error, error.__context__)
    print("got", counts.tolist(), model[1].running_var.tolist(), model[0].weight.grad.tolist(), torch.rand(1).item())
"""


@pytest.mark.parametrize("fault", [BROKEN_HASH, BROKEN_ORIGINS], ids=["hash", "origin"])
@pytest.mark.parametrize("tracers", [["replay_ops"], ["replay_ops", "hash_ops", "permit_refused"]], ids="+".join)
def test_an_op_on_which_the_tracer_fails_runs_once_and_the_scripts_errors_reach_it(project, fault, tracers):
    result = project.run(script(fault + STATEFUL), **dict.fromkeys(tracers, True))
    sound(result)
    plain = subprocess.run([sys.executable, "-c", script(STATEFUL)], env=PLAIN, capture_output=True, text=True)
    assert [f"got {line}" for line in printed(result, "got")] == plain.stdout.splitlines()
    failed = result.events(TracerFailed)
    assert {event.error for event in failed} == {"KeyError: 'planted'"}
    assert len({event.op for event in failed}) == len(failed) > 2
    assert not result.events(OpDiffered)


# An op whose result is off in one call of PERIOD, and only in the last of three equal layers.
RARE = """
    library, calls = torch.library.Library("planted", "DEF"), [0]
    library.define("rare(Tensor x, int layer) -> Tensor")

    def rare(x, layer):
        calls[0] += layer == 2
        return x + (layer == 2 and calls[0] % PERIOD == 0)

    library.impl("rare", rare, "CPU")

    class Layer(torch.autograd.Function):
        @staticmethod
        def forward(context, x, layer):
            context.layer = layer
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            return torch.ops.planted.rare(gradient, context.layer), None

    weight = torch.ones(4, requires_grad=True)
    for step in range(7):
        x = weight
        for layer in (2, 1, 0):
            x = Layer.apply(x, layer)
        x.sum().backward()
"""


@pytest.mark.parametrize(
    ("period", "instruments", "found"),
    [
        (20, {"focus": 100}, False),
        (20, {"focus": 6}, True),
        (90, {"focus": 6}, False),
        (90, {"focus": 100, "suspect_op": "planted::rare"}, True),
        (90, {"focus": 6, "suspect_op": EVERY_OP}, True),
    ],
)
def test_a_rare_race_is_found_around_the_focus_and_a_rarer_one_in_the_suspect(project, period, instruments, found):
    result = project.run(script(RARE.replace("PERIOD", str(period))), replay_ops=True, **instruments)
    sound(result)
    assert [(event.op, event.backward) for event in result.events(OpDiffered)] == [("planted::rare", True)] * found


def test_an_op_inside_a_library_has_the_librarys_frame_forward_and_backward(project, tmp_path):
    folder = tmp_path / "site-packages"
    (folder / "lookups").mkdir(parents=True)
    (folder / "lookups/__init__.py").write_text(
        "import torch\n"
        "def rows(table):\n"
        "    return table[torch.randint(8, (80_000,))]\n"
        "def train(table):\n"
        "    torch.ones(2).put_(torch.tensor([0]), torch.ones(1))\n"
        "    (rows(table) * torch.randn(80_000, 64)).sum().backward()\n"
    )
    body = f"""
        import sys
        sys.path.append({str(folder)!r})
        import lookups
        torch.set_num_threads(2)
        table = torch.randn(8, 64, requires_grad=True)
        for _ in range(3):
            lookups.train(table)
    """
    (differed,) = project.run(script(body), replay_ops=True).events(OpDiffered)
    (refused,) = project.run(None, mode="deterministic", permit_refused=True).events(OpRefused)
    assert differed.site == refused.site == ("train.py", project.line_of("lookups.train"))
    assert (str(differed.frame), differed.backward) == ("lookups/__init__.py:3 (rows)", True)
    assert str(refused.frame) == "lookups/__init__.py:5 (train)"


SHARDED = """
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard
    dist.init_process_group("gloo")
    torch.set_num_threads(2)

    class Lookup(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Parameter(torch.randn(8, 64))

        def forward(self, ids):
            return self.table[ids]

    model = nn.Sequential(Lookup(), nn.Linear(64, 4))
    if WRAPPER == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    else:
        for part in (*model, model):
            fully_shard(part, mesh=dist.device_mesh.init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(dist.get_rank())
    for step in range(4):
        optimizer.zero_grad()
        (model(torch.randint(8, (80_000,))) - torch.randn(80_000, 4)).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    dist.destroy_process_group()
"""
TWO_RANKS = "command: torchrun --standalone --nproc-per-node 2 train.py"


@pytest.mark.slow
@pytest.mark.parametrize(("wrapper", "module"), [("ddp", "model.module.0"), ("fsdp2", "model.0")])
def test_two_ranks_find_the_race_and_train_as_untraced_in_strict_mode(project, wrapper, module):
    project.write("train.py", script(SHARDED.replace("WRAPPER", repr(wrapper))))
    with project.runner(project.spec(TWO_RANKS)) as run:
        replayed, hashed = run(replay_ops=True), [run(hash_ops=True), run(hash_ops=True)]
        untraced = run("deterministic")
        strict = [
            run("deterministic", replay_ops=True),
            run("deterministic", replay_ops=True, hash_ops=True, permit_refused=True),
        ]
    for result in (replayed, *hashed, untraced, *strict):
        assert (sound(result).step_count, len(result.trainers), result.events(TracerFailed)) == (4, 2, [])
    line, entry = project.line_of("self.table[ids]"), find_entry(*hashed)
    assert {(one.site.line, one.module, one.backward) for one in replayed.events(OpDiffered)} == {(line, module, True)}
    assert (entry.kind, entry.op.site.line, entry.op.module) == (EntryKind.OUTPUT, line, module)
    for result in strict:
        assert (compare(untraced, result).first, result.events(OpDiffered)) == (None, [])


COMPILED = """
    torch.set_num_threads(2)
    calls = []

    @torch.library.custom_op("planted::noisy", mutates_args=())
    def noisy(x: torch.Tensor) -> torch.Tensor:
        calls.append(None)
        return x + len(calls)

    @torch.library.custom_op("planted::quiet", mutates_args=())
    def quiet(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    noisy.register_fake(torch.empty_like), quiet.register_fake(torch.empty_like)
    quiet.register_autograd(lambda _, gradient: noisy(gradient))

    def rows_of(table, ids):
        return table[ids]

    @torch.compile
    def loss_of(table, ids, weights, scale):
        rows = rows_of(table, ids)
        shift = noisy(weights[0])
        factor = quiet(scale)
        return (rows.sin() * weights).sum() + (shift * factor).sum()

    table, scale = (torch.randn(size, 16, device=DEVICE, requires_grad=True) for size in (8, 1))
    for _ in range(3):
        ids, weights = torch.randint(8, (200_000,), device=DEVICE), torch.randn(200_000, 16, device=DEVICE)
        loss_of(table, ids, weights, scale).backward()
"""


@pytest.mark.parametrize("device", [pytest.param("cpu", marks=pytest.mark.slow), DEVICES[1]])
def test_compiled_ops_have_short_names_and_their_own_lines_even_with_a_warm_cache(project, tmp_path, device):
    cache = f"    os.environ['TORCHINDUCTOR_CACHE_DIR'] = {str(tmp_path / 'cache')!r}\n"
    sound(project.run(script(cache + COMPILED, device)))
    assert list((tmp_path / "cache/fxgraph").iterdir())
    result = project.run(None, replay_ops=True)
    sound(result)
    assert {(event.op, event.site.line, event.backward) for event in result.events(OpDiffered)} == {
        ("aten::index_put (compiled)", project.line_of("return table[ids]"), True),
        ("planted::noisy (compiled)", project.line_of("shift = "), False),
        ("planted::noisy (compiled)", project.line_of("factor = "), True),
    }
    assert not result.events(TracerFailed)
