"""State that a script keeps in its own variables, and loses as it resumes."""

import pytest

from resuming import OWN_STATE, SPEC, losses


@pytest.mark.parametrize(
    ("forget", "lost", "words"),
    [
        ("average best", {"weights": "error", "saving": "error"}, "It last saves best.pt after step 6"),
        pytest.param("best generator", {"saving": "error", "generator": "warning"}, "best", marks=pytest.mark.slow),
        pytest.param("replay", {None: "error"}, "as from a replay buffer", marks=pytest.mark.slow),
        pytest.param("unfreezing", {None: "error"}, "It never trains model.bias", marks=pytest.mark.slow),
        pytest.param("log", {}, "after resuming: it may be a counter, a log", marks=pytest.mark.slow),
    ],
)
def test_state_in_the_scripts_own_variables(project, forget, lost, words):
    checked = project.check(OWN_STATE, SPEC, {"FORGET": forget})
    assert {state: severity for state, (severity, _) in losses(checked).items()} == lost, checked.stdout
    assert checked.exit_code == bool(lost) and words in " ".join(checked.stdout.split())


# It loads before it splits its data, and restores torch's generator before the loop. VARIANT changes that.
WITH_A_DATA_SET = """
import os, random, torch
from torch.utils.data import DataLoader, TensorDataset, random_split
variant = os.environ["VARIANT"].split()
torch.manual_seed(0)
class Data(TensorDataset):
    def __getitem__(self, index):
        noise = self.transforms[0]["rng"].random() if "augments" in variant else 0
        return self.tensors[0][index] + self.shift + noise
data, model = Data(torch.randn(32, 4)), torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(4, 1))
data.shift, data.transforms, first, seen = 0, [{"rng": random.Random(0)}], 0, 0
if os.path.exists("last.pt"):
    weights, first, rng = torch.load("last.pt")
    model.load_state_dict(weights)
    "early" in variant and torch.set_rng_state(rng)
    "evaluates" in variant and model.eval()
workers = {"num_workers": 1, "persistent_workers": True} if "workers" in variant else {}
loader = DataLoader(random_split(data, [24, 8])[0], 8, shuffle=True, **workers)
first and not {"early", "unrestored"} & {*variant} and torch.set_rng_state(rng)
for epoch in range(first, 3):
    for batch in loader:
        seen += "anneals" in variant
        (model(batch).square().mean() * (1 + seen)).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.01 * parameter.grad
        model.zero_grad()
    data.shift += "curriculum" in variant
    torch.save((model.state_dict(), epoch + 1, torch.get_rng_state()), "last.pt")
"""
WARNS, FAILS = ("warning", False), ("error", False)


@pytest.mark.parametrize(
    ("variant", "lost", "words"),
    [
        ("anneals", {None: FAILS}, "It still differs"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("curriculum", {"data": FAILS}, "other samples for the same indices"),
                ("early", {"data": FAILS, "generator": WARNS}, "split the data set before you restore"),
                ("evaluates", {"mode": FAILS}, "model is in evaluation mode"),
                ("unrestored", {"generator": ("warning", True)}, "torch's generator"),
                ("augments", {"generator": ("warning", True)}, "Its data set draws other random numbers"),
                ("augments workers", {"generator": WARNS}, "Its data set draws other random numbers"),
            ]
        ),
    ],
)
def test_a_generator_which_only_warns_is_blamed_only_on_evidence(project, variant, lost, words):
    checked = project.check(WITH_A_DATA_SET, SPEC, {"VARIANT": variant})
    assert losses(checked) == lost and words in " ".join(checked.stdout.split()), checked.stdout
    assert checked.exit_code == (FAILS in lost.values())


# Its generators are in an object and in a running generator function. `unused` has another state in every run.
IN_OBJECTS = """
import os, random, types, numpy, torch
def noise():
    source = random.Random(0)
    while True:
        yield source.random()
class Trainer:
    def __init__(self):
        torch.manual_seed(0)
        self.data, self.model, self.first = torch.randn(8, 4), torch.nn.Linear(4, 1), 0
        self.optimizer, self.noise = torch.optim.SGD(self.model.parameters(), 0.1), noise()
        self.mixup = types.SimpleNamespace(rng=numpy.random.default_rng(0), unused=random.Random())
        if os.path.exists("last.pt"):
            weights, self.first = torch.load("last.pt")
            self.model.load_state_dict(weights)
    def fit(self):
        for epoch in range(self.first, 3):
            for _ in range(3):
                self.optimizer.zero_grad()
                self.model(self.data * self.mixup.rng.random() + next(self.noise)).square().mean().backward()
                self.optimizer.step()
            torch.save((self.model.state_dict(), epoch + 1), "last.pt")
Trainer().fit()
"""


@pytest.mark.slow
def test_a_lost_generator_inside_an_object_is_named_by_its_attributes(project):
    checked = project.check(IN_OBJECTS, SPEC)
    assert (checked.exit_code, losses(checked)) == (0, {"generator": ("warning", True)}), checked.stdout
    assert checked.findings()[0]["evidence"][0] == "At step 4, it differs in `self.noise.source` and `self.mixup.rng`."


# An epoch has three batches and an update takes two, so the first checkpoint falls between updates.
ACCUMULATES = """
import os, torch
torch.manual_seed(0)
data, model, first = torch.randn(24, 4), torch.nn.Linear(4, 1), 0
optimizer = torch.optim.SGD(model.parameters(), 0.1)
if os.path.exists("last.pt"):
    weights, first = torch.load("last.pt")
    model.load_state_dict(weights)
for epoch in range(first, 4):
    for index, batch in enumerate(data.split(8), 3 * epoch + 1):
        model(batch).square().mean().backward()
        if index % 2 == 0:
            optimizer.step(), optimizer.zero_grad()
    torch.save((model.state_dict(), epoch + 1), "last.pt")
"""
STOPS_EARLY = ACCUMULATES.replace("index % 2 == 0", "True").replace("range(first, 4)", "range(first, first + 3)")


@pytest.mark.parametrize(
    ("script", "state", "words"),
    [
        (ACCUMULATES, "optimizer", "Step 2 sums 2 backward passes in the unbroken run, and 1 in this one."),
        pytest.param(STOPS_EARLY, "data", "has lost what decides when it ends", marks=pytest.mark.slow),
    ],
    ids=["accumulated gradients", "early stopping"],
)
def test_what_no_state_dict_holds_is_named_and_fails(project, script, state, words):
    checked = project.check(script, SPEC)
    assert (checked.exit_code, list(losses(checked))) == (1, [state]) and words in checked.stdout, checked.stdout


# It resumes exactly, but for what it keeps in NumPy and prints.
