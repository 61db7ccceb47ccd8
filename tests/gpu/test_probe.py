"""What only a GPU can show of the probe: waiting, CUDA graphs and memory."""

import pytest

from gpu_repro.probe.protocol.events import OpDiffered
from probing import first_difference, printed, script, sound

pytestmark = pytest.mark.gpu


def test_steps_make_the_host_wait_for_nothing(project):
    body = """
        import time
        model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64)).cuda()
        optimizer, x = torch.optim.AdamW(model.parameters()), torch.randn(8, 64, device="cuda")
        for step in range(20):
            if step == 16:
                torch.cuda.set_sync_debug_mode("error")
                torch.cuda._sleep(6 * 10**9)
                slept = torch.cuda.Event()
                slept.record()
            optimizer.zero_grad(), model(x).square().mean().backward(), optimizer.step()
        print("ahead", not slept.query())
        torch.cuda.set_sync_debug_mode("default")
    """
    result = project.run(script(body), "script: train.py\nbenchmark: {warmup: 99}")  # between turns it does wait
    assert sound(result).step_count == 20
    assert printed(result, "ahead") == ["True"]


def test_each_replay_of_a_captured_update_is_a_step(project):
    body = """
        model = nn.Linear(8, 8).cuda()
        optimizer, x = torch.optim.Adam(model.parameters(), capturable=True), torch.randn(4, 8, device="cuda")

        def step():
            model(x).square().mean().backward()
            optimizer.step()

        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                optimizer.zero_grad(), step()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        optimizer.zero_grad()
        with torch.cuda.graph(graph):
            step()
        for number in range(4, 12):
            x.fill_(SEED if number == 9 else 0.5)
            graph.replay()
    """
    difference = first_difference(project, body)
    assert (difference.step, difference.part) == (9, "batch")


def test_compiled_cuda_graphs_and_a_compiled_optimizer(project):
    body = """
        inner = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 1)).cuda()
        model, optimizer = torch.compile(inner, mode="reduce-overhead"), torch.optim.AdamW(inner.parameters())
        update = torch.compile(optimizer.step)
        for step in range(1, 10):
            optimizer.zero_grad()
            model(torch.full((4, 8), 0.5 * (SEED if step == 7 else 1), device="cuda")).square().mean().backward()
            update()
    """
    difference = first_difference(project, body)
    assert (difference.step, difference.part) == (7, "batch")


def test_tracing_fits_where_the_workload_takes_half_of_the_memory(project):
    body = """
        size = 2**30
        torch.cuda.set_per_process_memory_fraction(2.1 * size / torch.cuda.get_device_properties(0).total_memory)
        model, table = nn.Linear(64, 64).cuda(), torch.zeros(size // 256, 64, device="cuda")
        for step in range(3):
            table.index_add_(0, torch.randint(4, (50_000,), device="cuda"), torch.randn(50_000, 64, device="cuda"))
            model(table[:8]).sum().backward()
    """
    result = project.run(script(body), replay_ops=True)
    sound(result)
    assert [event.op for event in result.events(OpDiffered)] == ["aten::index_add_"]


def test_kernels_are_run_twice_inside_compiled_cuda_graphs(project):
    body = """
        @torch.compile(mode="reduce-overhead")
        def spread(table, ids):
            return (table[ids] * torch.randn(len(ids), 16, device="cuda")).sum()

        table = torch.randn(8, 16, device="cuda", requires_grad=True)
        for step in range(6):
            table.grad = None
            spread(table, torch.randint(8, (100_000,), device="cuda")).backward()
    """
    result = project.run(script(body), replay_ops=True)
    assert sound(result).step_count == 6
    assert [(event.op, event.site.line) for event in result.events(OpDiffered)] == [
        ("aten::index_put (compiled)", project.line_of("table[ids]"))
    ]
