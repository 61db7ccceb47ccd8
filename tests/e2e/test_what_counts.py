"""Which differences make runs diverge and which are only listed. A script plants each one by using SEED."""

import textwrap

import pytest

from gpu_repro.compare.divergence import compare
from gpu_repro.compare.policy import Policy
from gpu_repro.spec.model import Ignored
from probing import printed, script, sound

COMMON = """
import concurrent.futures, copy, subprocess, sys, threading, time

def build():
    return nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 1))

def train(model, steps=3, each_step=lambda step: None, data=torch.ones(2, 4)):
    for step in range(1, steps + 1):
        model(data).square().mean().backward()
        for parameter in model.parameters():
            if parameter.grad is not None:
                parameter.data -= 0.1 * parameter.grad
        model.zero_grad()
        each_step(step)

def evaluate(model, value=SEED, rows=2):
    with torch.no_grad():
        return model(torch.full((rows, 4), float(value))).sum()

model = build()
"""


def runs_of(project, body):
    project.write("train.py", script(COMMON + textwrap.dedent(body)))
    with project.runner(project.spec()) as run:
        runs = run(seed=1), run(seed=2)
    sound(runs[0]), sound(runs[1])
    return runs


def listed(comparison):
    return {item.what: item.why for item in comparison.not_compared}


def test_evaluations_of_every_kind_count(project):
    body = """
        class Policy(nn.Module):
            def forward(self, x):
                return x.sum(1)

        kinds = {name: copy.deepcopy(model) for name in ("longer", "with_gradients", "in_thread")}
        globals().update(kinds)
        train(model)
        scores = [evaluate(longer, 1) for _ in range(SEED)]
        scores.append(with_gradients(torch.ones(2, 4) * SEED))
        scores.append(evaluate(Policy()))
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            scores.append(pool.submit(evaluate, in_thread).result())
        quantized = torch.ao.quantization.quantize_dynamic(model)
        scores.append(evaluate(quantized))

        @torch.compile(backend="eager")
        def compiled(x):
            return model(x)

        scores.append(evaluate(compiled))
    """
    runs, ignored = runs_of(project, body), []
    while first := compare(*runs, policy=Policy(tuple(ignored))).first:
        assert (first.step, first.describe()) == (3, f"the output of {first.ignorable_as} after the last step")
        ignored.append(Ignored(first.ignorable_as, "tried"))
    names = {"longer", "with_gradients", "Policy", "in_thread", "Sequential", "compiled"}
    assert {entry.name for entry in ignored} == names
    assert listed(compare(*runs, policy=Policy(tuple(ignored)))).items() >= {
        (f"the output of {name}", "ignored by the spec: tried") for name in names
    }


def test_what_is_no_result_is_listed_and_fails_nothing(project):
    body = """
        spare = build()
        spare[0].bias.data += SEED
        model.unused = nn.Parameter(torch.full((1,), float(SEED)))
        model.register_buffer("step_time", torch.zeros(1))
        width = evaluate(model[0]).flatten().shape[0]

        def each_step(step):
            model.step_time += SEED
            with torch.no_grad():
                model(torch.ones(2, 4) * SEED)  # as a FLOP counter does
            if step == SEED:  # as if it went by the clock
                print(evaluate(model, 1))

        train(model, 4, each_step)
    """
    comparison = compare(*runs_of(project, body))
    assert comparison.differences == ()
    reasons = listed(comparison)
    assert reasons["spare.0.bias"] == reasons["model.unused"] == "training does not change it"
    assert reasons["model.step_time"] == "a timing"
    assert reasons["the output of model.0"] == "a trial call before training"
    assert len([item for item in comparison.not_compared if item.what == "the output of model"]) == 2


def test_an_untrained_model_that_the_trained_one_replaces_is_no_result(project):
    body = """
        wrapper = nn.ModuleDict({"inner": build()})
        wrapper.inner[0].bias.data += SEED
        train(model)
        wrapper.inner = copy.deepcopy(model)
    """
    comparison = compare(*runs_of(project, body))
    assert comparison.differences == ()
    assert listed(comparison) == {"wrapper.inner.0.bias": "training does not change it"}


@pytest.mark.parametrize(
    ("body", "step", "described"),
    [
        pytest.param(
            "train(model, 4, lambda step: step == 2 and [evaluate(model, n) for n in range(SEED + 1)])",
            3,
            "the output of model",
            id="an episode of another length during training",
        ),
        pytest.param(
            "model[0].requires_grad_(False).weight.data += SEED\ntrain(model)",
            0,
            "the initial value of model.0.weight",
            id="a frozen layer that feeds the loss",
        ),
        pytest.param(
            "best = build()\ntrain(model, 4, lambda n: n == SEED + 1 and best.load_state_dict(model.state_dict()))",
            2,
            "the weight best.0.weight and 3 more",
            id="a copy that one run updates earlier",
        ),
        pytest.param(
            "scores = [evaluate(model, SEED + n) for n in range(2)]\ntrain(model)",
            1,
            "the output of model",
            id="an evaluation before fine-tuning",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "for _ in range(SEED):\n    with torch.no_grad():\n        model(torch.rand(1, 4))\n"
            "print(evaluate(model, 0), evaluate(model))",
            3,
            "the batch",
            id="inference after a warm-up of another length",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_result_that_differs_is_placed_and_named(project, body, step, described):
    first = compare(*runs_of(project, body)).first
    assert (first.step, first.describe()) == (step, described)


THREADS = """
    folds, averages = [build() for _ in range(3)], [build() for _ in range(3)]

    def fold(number):
        time.sleep(0.2 * (number == SEED % 2))
        average = averages[number]
        evaluate(average, 0)
        data = torch.ones(2, 4) + (SEED == 3 and number == 1)
        train(folds[number], 5, lambda step: average[0].bias.data.add_(1 + (SEED == 4)), data)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(fold, range(3)))
"""


def test_threads_that_train_are_followed_apart(project):
    one, other = runs_of(project, THREADS)
    with project.runner(project.spec()) as run:
        other_batch, other_average = run(seed=3), run(seed=4)
    assert (one.step_count, compare(one, other).differences) == (15, ())
    assert compare(one, other_batch).first.describe() == "the batch"
    assert compare(one, other_average).first.describe().endswith(".0.bias at exit")


@pytest.mark.slow
def test_the_main_thread_may_train_beside_another(project):
    body = """
        second = build()
        thread = threading.Thread(target=train, args=(second, 20, lambda step: time.sleep(0.003 * SEED)))
        thread.start()
        train(model, 20, lambda step: time.sleep(0.004))
        thread.join()
    """
    assert compare(*runs_of(project, body)).differences == ()


def test_successive_processes_add_up(project):
    body = """
        if len(sys.argv) == 1:
            for stage in ("pretrain", "finetune"):
                subprocess.run([sys.executable, "train.py", stage, str(time.time())], check=True)
        else:
            train(model, 4, lambda step: model[0].bias.data.add_(SEED * ((sys.argv[1], step) == ("finetune", 2))))
    """
    one, other = runs_of(project, body)
    assert (one.step_count, compare(one, other).first.where()) == (8, "at step 6, in the weight model.0.bias")


def test_a_commit_may_rename_add_and_batch_otherwise_but_not_change_an_output(project):
    body = """
        globals()[f"net{SEED}"] = globals().pop("model")
        net = globals()[f"net{SEED}"]
        extra = build() if SEED == 2 else None
        train(net, 3, lambda step: SEED == 2 and extra[0].bias.data.add_(1))
        print([evaluate(net, 1 + (SEED == 3), 1 if SEED == 2 else 2) for _ in range(2 if SEED == 2 else 1)])
    """
    base, harmless = runs_of(project, body)
    with project.runner(project.spec()) as run:
        changed = run(seed=3)
    policy = Policy(sides_differ=True)
    comparison = compare(base, harmless, policy=policy)
    assert comparison.differences == ()
    assert listed(comparison)["the output of net2"] == "the two sides make other calls"
    assert listed(comparison)["extra.0.bias"] == "only one run has it"
    assert compare(base, changed, policy=policy).first.describe() == "the output of net3 after the last step"


def test_the_probe_leaves_no_trace_that_a_script_could_notice(project):
    body = """
        import collections.abc, pickle, random, weakref
        import numpy as np

        class Lazy(collections.abc.Mapping):
            __len__, __iter__ = lambda self: 1, lambda self: iter(["key"])

            def __getitem__(self, key):
                print("noticed: an item was read")

        class Net(nn.Linear):
            def forward(self, x, settings):
                return super().forward(x), settings

        Net(4, 1)(torch.ones(4), Lazy())[0].sum().backward()
        train(model)
        if any(weakref.getweakrefcount(parameter) for parameter in model.parameters()):
            print("noticed: a weak reference")
        left = weakref.ref(model[2].weight)
        del model[2]
        if left() is not None:
            print("noticed: a weight outlives its layer")
        for function in (torch.save, torch.manual_seed, torch.autograd.grad, torch.compile, os.listdir, np.random.seed):
            assert pickle.loads(pickle.dumps(function)).__name__ == function.__name__
        pickle.dumps([random.seed, random.random, random.shuffle, np.random.rand, torch.randn])
        random.seed.__self__.random()
    """
    result = project.run(script(COMMON + textwrap.dedent(body)))
    sound(result)
    assert printed(result, "noticed") == []


@pytest.mark.slow
def test_the_time_per_call_does_not_grow_with_the_layers_that_are_not_called(project):
    body = """
        for count in (100, 10_000):
            layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(count))
            for _ in range(2):
                began = time.process_time()
                outputs = [layer(torch.ones(2)) for layer in layers[:100]]
                seconds = time.process_time() - began
                sum(outputs).sum().backward()
                layers[0](torch.ones(2))
            print("seconds", seconds)
    """
    few, many = map(float, printed(project.run(script(COMMON + textwrap.dedent(body))), "seconds"))
    assert many < 5 * few + 0.05
