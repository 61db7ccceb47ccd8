"""What the probe records of real scripts, in real processes."""

import os
import random
import subprocess
import sys

import pytest
import torch

from gpu_repro.compare.divergence import compare
from gpu_repro.probe.protocol.events import SwitchSet
from helpers import TRAINING
from probing import DEVICES, first_difference, printed, script, sound

BUSY = """
    import copy, hashlib, random
    import numpy as np
    random.seed(0), np.random.seed(0)
    torch.use_deterministic_algorithms(True)
    print("cuda started", torch.cuda.is_initialized())

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.lazy = nn.Embedding(20, 4, sparse=True), nn.LazyLinear(4)
            self.rest = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))

        def forward(self, ids):
            return self.rest(self.lazy(self.words(ids)))

    model = Net().to(DEVICE)
    sparse, dense = torch.optim.SGD(model.words.parameters(), 0.1), torch.optim.Adam(model.rest.parameters())
    scaler = torch.amp.GradScaler(DEVICE, init_scale=64)
    for (ids,) in torch.utils.data.DataLoader([(i % 20,) for i in range(48)], 8, shuffle=True, num_workers=2):
        model.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = (model(ids.to(DEVICE)).float() - random.random() - np.random.rand()).square().mean()
        scaler.scale(loss).backward()
        print("loss", loss.item().hex())
        scaler.step(dense), scaler.step(sparse), scaler.update()
    state = b"".join(t.cpu().numpy().tobytes() for t in model.state_dict().values())
    print("weights", hashlib.sha1(state + torch.get_rng_state().numpy().tobytes()).hexdigest())
"""


@pytest.mark.parametrize("device", DEVICES)
def test_workers_amp_sparse_lazy_and_two_optimizers_train_as_without_the_probe(project, device):
    result = project.run(script(BUSY, device))
    env = os.environ | {"GPU_REPRO_SEED": "1"}
    plain = subprocess.run([sys.executable, "train.py"], cwd=project.root, env=env, capture_output=True, text=True)
    process = sound(result)
    assert f"weights {printed(result, 'weights')[0]}" in plain.stdout
    assert printed(result, "cuda started") == ["False"]
    assert (process.unit, process.step_count) == ("optimizer", 12)
    assert [value.hex() for value in process.series.loss[::2]] == printed(result, "loss")
    start, first, second = list(process.steps())[:3]
    assert "model.lazy.weight" in [name for entry in start.entries for name in entry.names]
    assert [entry.kind for entry in first.entries] == ["batch", "loss", "gradients", "weights"]
    assert "model.rest.0.running_mean" in first.entries[-1].names
    assert second.entries[0].names == ("model.words.weight",)
    if device == "cuda":
        assert {"driver", "cuda", "cudnn", "cublas"} < set(process.versions)
        assert process.versions["fingerprint"] == "triton"


PLANTED = """
    import copy

    def main():
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
        average = copy.deepcopy(model).requires_grad_(False)
        for step in range(1, 6):
            x = torch.randn(8, 4)
            {batch}
            loss = model(x).square().mean()
            loss.backward()
            with torch.no_grad():
                {update}
                for parameter in model.parameters():
                    parameter -= 0.1 * parameter.grad
            model.zero_grad()
            x = None
        {end}

    main()
"""


@pytest.mark.parametrize(
    ("place", "code", "step", "described"),
    [
        ("batch", "x = x.flip(0) if step == 3 and SEED == 2 else x", 3, "the batch"),
        (
            "batch",
            "step == 2 and model[0].bias.register_hook(lambda g: g * SEED)",
            2,
            "the gradient of Sequential.0.bias",
        ),
        ("update", "average[1].bias += SEED * (step == 4)", 4, "the weight Sequential#2.1.bias"),
        (
            "end",
            "x = torch.no_grad()(model)(torch.full((1, 4), 1.0 * SEED))",
            5,
            "the output of Sequential after the last step",
        ),
    ],
)
def test_names_the_step_and_the_part_that_differs(project, place, code, step, described):
    body = PLANTED.format(**{"batch": "", "update": "", "end": "", place: code})
    difference = first_difference(project, body)
    assert (difference.step, difference.describe()) == (step, described)


@pytest.mark.slow
def test_state_at_exit_counts_although_the_model_is_gone_by_then(project):
    end = "torch.no_grad()(model)(torch.ones(1, 4)); model[1].bias.data += SEED"
    difference = first_difference(project, PLANTED.format(batch="", update="", end=end))
    assert difference.describe() == "Sequential.1.bias at exit"


def test_a_deleted_model_frees_its_memory(project):
    result = project.run(
        TRAINING
        + "import weakref\nleft = weakref.ref(model.weight)\ndel model, loss, parameter\nprint('freed', left() is None)"
    )
    sound(result)
    assert printed(result, "freed") == ["True"]


def test_inference_is_counted_in_calls_of_the_outermost_module(project):
    body = """
        model = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).eval()
        with torch.inference_mode():
            for step in range(1, 8):
                model(torch.ones(2, 4) * (SEED if step == 6 else 1))
    """
    difference = first_difference(project, body)
    assert (difference.step, difference.part) == (6, "batch")


def test_accumulated_batches_closures_and_wrapped_optimizers_make_one_step(project):
    body = """
        class Wrapped(torch.optim.SGD):
            def step(self, closure=None):
                return super().step(closure)

        model = nn.Linear(4, 1)
        torch.optim.SGD(model.parameters(), 0.1)
        optimizer = Wrapped(model.parameters(), 0.1)
        with torch.no_grad():
            for _ in range(30):
                model(torch.randn(2, 4))

        def closure():
            for _ in range(3):
                model(torch.randn(2, 4)).sum().backward()

        while True:
            optimizer.step(closure)
    """
    result = project.run(script(body), "script: train.py\nsteps: 4")
    process = sound(result)
    assert (process.unit, process.step_count, process.stopped) == ("optimizer", 4, True)
    kinds = [entry.kind for entry in list(process.steps())[2].entries]
    assert kinds == ["batch", "loss"] * 3 + ["gradients", "weights"]


def test_what_a_model_computed_is_not_part_of_the_batch(project):
    body = """
        cell, hidden = nn.GRUCell(4, 4), torch.zeros(2, 4)
        for step in range(4):
            hidden = cell(torch.randn(2, 4), hidden.detach())
            hidden.sum().backward()
            cell.bias_hh.data += 1e-6 * SEED
    """
    project.write("train.py", script(body))
    with project.runner(project.spec()) as run:
        comparison = compare(run(seed=1), run(seed=2))
    assert comparison.first.part == "weights"
    assert comparison.inputs is None


@pytest.mark.slow
def test_spawned_ranks_are_paired_and_stopped(project):
    body = """
        def train(rank):
            address = f"tcp://127.0.0.1:{os.environ['MASTER_PORT']}"
            torch.distributed.init_process_group("gloo", address, rank=rank, world_size=2)
            model = nn.Linear(4, 1)
            for step in range(1, 10**9):
                model(torch.ones(2, 4) * (SEED if (rank, step) == (1, 3) else 1)).sum().backward()
                torch.distributed.all_reduce(torch.ones(1))

        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
    """
    project.write("train.py", script(body))
    with project.runner(project.spec("script: train.py\nsteps: 5")) as run:
        one, other = run(seed=1), run(seed=2)
    sound(one)
    assert [(process.role.rank, process.step_count) for process in one.trainers] == [(0, 5), (1, 5)]
    assert compare(one, other).first.describe() == "the batch, on rank 1"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_compiled_code_stays_compiled_and_whole(project, device):
    body = """
        graphs = []

        def backend(graph, inputs):
            graphs.append(graph)
            return graph.forward

        inner, other = (nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 1)).to(DEVICE) for _ in range(2))
        model = torch.compile(inner, backend=backend, fullgraph=True)
        optimizer = torch.optim.SGD([*inner.parameters(), *other.parameters()], 0.1)

        @torch.compile(backend=backend)
        def finish(loss, x):
            (loss + other(x).sum()).backward()
            optimizer.step()

        counts = []
        for step in range(6):
            x = torch.randn(8, 4, device=DEVICE)
            finish(model(x).sum(), x)
            optimizer.zero_grad()
            counts.append(len(graphs))
        print("graphs", counts)
    """
    result = project.run(script(body, device))
    env = os.environ | {"GPU_REPRO_SEED": "1"}
    plain = subprocess.run([sys.executable, "train.py"], cwd=project.root, env=env, capture_output=True, text=True)
    process = sound(result)
    assert (process.unit, process.step_count) == ("optimizer", 6)
    assert f"graphs {printed(result, 'graphs')[0]}" in plain.stdout
    assert [entry.kind for entry in list(process.steps())[3].entries] == ["batch", "loss", "gradients", "weights"]


def test_deterministic_mode_holds_its_switches_and_as_written_sets_none(project, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    body = """
        import sys
        print("at start", sys.flags.hash_randomization, os.environ.get("CUBLAS_WORKSPACE_CONFIG"))
        print("strict", torch.are_deterministic_algorithms_enabled())
        torch.set_deterministic_debug_mode("warn")
        torch.backends.cudnn.benchmark = True
        os.environ["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = "1"
        saved = dict(os.environ)
        os.environ.clear(), os.environ.update(saved)
        print("engine", os.environ["NVTE_ALLOW_NONDETERMINISTIC_ALGO"])
    """
    project.write("train.py", script(body) + TRAINING)
    with project.runner(project.spec()) as run:
        written, strict = run(), run("deterministic")
    assert [printed(written, key) for key in ("at start", "strict", "engine")] == [["1 None"], ["False"], ["1"]]
    assert [printed(strict, key) for key in ("at start", "strict", "engine")] == [["0 :4096:8"], ["True"], ["0"]]
    assert (sound(written).flags["strict"], sound(written).flags["cudnn.benchmark"]) == ("warn_only", True)
    assert (sound(strict).flags["strict"], sound(strict).flags["cudnn.benchmark"]) == (True, False)
    held = [event.site.line for event in strict.events(SwitchSet) if event.held]
    assert held == [project.line_of(text) for text in ("debug_mode", "cudnn.benchmark", '"] = "1"')]


def test_seeding_override_shifts_a_fixed_seed_and_seeds_the_rest(project):
    body = "import random\nprint('drew', torch.initial_seed(), random.random())\n"
    result = project.run(TRAINING.replace("seed(0)", "seed(10)") + body, "script: train.py\nseeding: override", seed=5)
    assert printed(result, "drew") == [f"15 {random.Random(5).random()}"]


def test_the_projects_own_sitecustomize_still_runs(project):
    project.write("site/sitecustomize.py", "print('theirs ran')")
    result = project.run(TRAINING, "command: PYTHONPATH=site python train.py")
    assert sound(result).step_count == 10
    assert printed(result, "theirs") == ["ran"]


def test_a_fault_in_the_probe_spares_the_script_and_spoils_the_run(project):
    sabotage = "import torch, sys\nsys.modules['_gpu_repro_probe.fingerprint.fingerprinter'].cpu_fingerprint = None\n"
    result = project.run(sabotage + TRAINING + "print('trained', step)")
    assert (result.exit.code, printed(result, "trained")) == (0, ["9"])
    assert "the probe failed" in result.failure.message


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_scripts_that_bend_torch_run_as_they_do_alone(project):
    body = """
        @torch.jit.script
        def force(x):
            torch.manual_seed(0)
            return torch.autograd.grad([x.square().sum()], [x], create_graph=True)[0]

        class Listed(nn.Linear):
            def parameters(self):
                return [self.weight]

        model = Listed(2, 2)
        from torch.fx.experimental.proxy_tensor import make_fx
        make_fx(lambda x: torch.autograd.grad(x.sum(), x), tracing_mode="fake")(model.bias)  # no step
        for step in range(10**9):
            force(model(torch.ones(2))).sum().backward()  # a word such as optimizer must not delay the stop
            unused_optimizer = None
    """
    steps = list(sound(project.run(script(body), "script: train.py\nsteps: 3")).steps())[1:-1]
    assert [step.entries[0].kind for step in steps] == ["batch"] * 3


@pytest.mark.slow
def test_a_trial_before_the_seed_and_an_evaluation_by_the_clock_are_not_results(project):
    body = """
        torch.manual_seed(SEED)
        model = nn.Linear(4, 1)
        model(torch.randn(2, 4))
        torch.manual_seed(0)
        model = nn.Linear(4, 1)
        for step in range(4):
            model(torch.randn(2, 4)).sum().backward()
            if step == SEED:
                torch.no_grad()(model)(torch.ones(2, 4))
    """
    assert first_difference(project, body) is None


@pytest.mark.slow
def test_a_checkpoint_counts_even_if_no_module_holds_it(project):
    body = TRAINING + "torch.save({'mean': model.weight.detach() * SEED, 'step': torch.tensor(SEED)}, 'mean.pt')"
    assert first_difference(project, body).describe() == "the file mean.pt (mean and 1 more)"


@pytest.mark.slow
def test_the_start_of_a_later_model_counts_as_initial_weights(project):
    body = """
        for fold in (0, SEED):
            torch.manual_seed(fold)
            model = nn.Linear(4, 1)
            for step in range(2):
                model(torch.ones(2, 4)).sum().backward()
    """
    project.write("train.py", script(body))
    with project.runner(project.spec()) as run:
        inputs = compare(run(seed=1), run(seed=2)).inputs
    assert (inputs.step, inputs.part) == (3, "initial")


@pytest.mark.slow
def test_a_pool_may_deal_its_tasks_in_any_way_and_its_parent_counts_too(project):
    body = """
        import multiprocessing, time

        def fold(number):
            time.sleep(0.5 * (number == SEED - 1))
            torch.manual_seed(number)
            nn.Linear(4, 1)(torch.randn(2, 4)).sum().backward()

        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(fold, range(4), chunksize=1)
        print(torch.no_grad()(nn.Linear(1, 1))(torch.ones(1) * (SEED == 3)))
    """
    project.write("train.py", script(body))
    with project.runner(project.spec()) as run:
        one, other, third = (run(seed=seed) for seed in (1, 2, 3))
    sound(one), sound(other)
    assert compare(one, other).first is None
    assert compare(one, third).first.describe() == "the output of Linear after the last step"


@pytest.mark.parametrize("before", ["nn.Linear(1, 1)(torch.ones(1))", ""], ids=["after a model's call", "alone"])
def test_training_inside_torch_func_cannot_pass_unseen(project, before):
    body = f"""
        {before}
        torch.func.grad(torch.sin)(torch.ones(()))
    """
    assert "torch.func" in project.run(script(body)).failure.message


def test_a_pools_worker_that_is_terminated_while_it_leaves_still_ends_its_record(project):
    script = """
        import multiprocessing, os, signal, torch
        def task(_):
            torch.nn.Linear(2, 1)(torch.ones(2)).sum().backward()
            # The probe asks for this as it finishes, which is when the pool's signal may arrive.
            torch.are_deterministic_algorithms_enabled = lambda: bool(os.kill(os.getpid(), signal.SIGTERM))
        pool = multiprocessing.Pool(1)
        pool.map(task, [0])
        pool.close()
        pool.join()
    """
    assert [process.ended for process in project.run(script).trainers] == [True]
