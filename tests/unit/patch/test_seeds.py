"""Which seed a patch uses, and where it seeds."""

import pytest

from gpu_repro.patch.changes import CallSeedMethod, Seed, SeedGlobals, SetArgument
from patches import assert_patches, patched, patched_files, site_in

OPTION = "parser.add_argument('--seed', type=int, default=1)\n"


def seed_globals(rng):
    return lambda site: SeedGlobals(site, rng, Seed(42), "train.py")


def seed_method(callee="sample"):
    return lambda site: CallSeedMethod(site, callee, "seed", Seed(42))


@pytest.mark.parametrize(
    ("source", "seed"),
    [
        ("args = get()\ntorch.manual_seed(args.seed)\nrng()", "args.seed"),
        ("def main(cfg):\n rng()  # here\n set_seed(seed=cfg.seed)", "cfg.seed"),
        ("def data():\n rng()  # here\nSEED = 3\nseed_everything(SEED)\ndata()", "SEED"),
        ("if ddp: rank = 1\nelse: rank = 0\ntorch.manual_seed(7 + rank)\nrng()", "7 + rank"),
        ("def make(seed=0):\n rng()", "seed"),
        ("rng()  # here\ntorch.manual_seed(7)", "7"),
        (f"{OPTION}torch.manual_seed(7)\nopt, _ = parser.parse_known_args()\nrng()", "opt.seed"),
        (f"{OPTION}def main(a):\n rng()  # here\nmain(parser.parse_args())", "a.seed"),
        # In none of the others is the script's seed certainly a number at that line.
        ("def make(seed=None):\n rng()", "42"),
        ("rng()  # here\nargs = get()\ntorch.manual_seed(args.seed)", "42"),
        ("def data():\n rng()  # here\ndef load(): data()\nload()\nSEED = 3\nset_seed(SEED)", "42"),
        ("def data():\n rng()  # here\nif __name__ == '__main__':\n SEED = 3\n set_seed(SEED)\n data()", "42"),
        ("def a(args):\n set_seed(args.seed)\ndef b(args):\n rng()", "42"),
        ("if x:\n s = 1\n set_seed(s)\nrng()", "42"),
        ("args = get()\nif args.seed is not None:\n set_seed(args.seed)\nrng()", "42"),
        ("args = get()\nrng()  # here\nargs.seed = 3\nset_seed(args.seed)", "42"),
        ("torch.manual_seed(int(time.time()))\nrng()", "42"),
        ("now = time.time_ns()\ns = now % 9\ntorch.manual_seed(s)\nrng()", "42"),
        ("s = 1\nset_seed(s)\nx = [rng() for s in names]", "42"),
        ("s = 1\nset_seed(s)\ndel s\nrng()", "42"),
        ("parser.add_argument('--seed', type=int)\nargs = parser.parse_args()\nrng()", "42"),
        ("parser.add_argument('--seed', type=int, default=-1)\nargs = parser.parse_args()\nrng()", "42"),
    ],
)
def test_the_scripts_seed_is_used_where_it_is_certainly_defined(source, seed):
    source = f"import torch\n{source}\n"
    assert patched(source, lambda site: SetArgument(site, "rng", "", Seed(42))) == source.replace(
        "rng()", f"rng({seed})"
    )


def test_a_seed_from_the_clock_gives_way_to_the_seed_option():
    assert_patches(
        """
         import torch
         parser.add_argument("--seed", type=int, default=1)
         args = parser.parse_args()
         now = int(time.time())
         set_seed(now)
        -torch.manual_seed(now)
        +torch.manual_seed(args.seed)
        """,
        lambda site: SetArgument(site, "manual_seed", "seed", Seed(42), 0),
    )


def test_global_generators_are_seeded_beside_the_others():
    assert_patches(
        """
         import torch
         from numpy import random
        +import numpy as np
        +import random as random_module
         def noise():
             return random.rand()  # here
         def main(cfg):
             torch.manual_seed(cfg.seed)
             torch.cuda.manual_seed_all(cfg.seed)
        +    np.random.seed(cfg.seed)
        +    random_module.seed(cfg.seed)
             noise()
         if __name__ == "__main__":
             main(load())
        """,
        seed_globals("numpy"),
        seed_globals("random"),
    )


def test_a_use_before_the_seeding_calls_is_seeded_once_the_arguments_are_parsed():
    assert_patches(
        """
         import torch
         def head():
             return torch.nn.Linear(2, 2)  # here
         parser.add_argument("--seed", type=int, default=1)
         args = parser.parse_args()
        +torch.manual_seed(args.seed)
         layer = head()
         set_seed(args.seed)
        """,
        seed_globals("torch"),
    )


def test_a_spawned_process_does_not_count_on_its_parents_seeds():
    assert_patches(
        """
         import random, torch
        +
        +random.seed(5)
         def worker(rank):
             random.random()  # here
         if __name__ == "__main__":
             torch.manual_seed(5)
             torch.multiprocessing.spawn(worker)
        """,
        seed_globals("random"),
    )


def test_an_import_that_draws_is_preceded_by_the_seed():
    assert_patches(
        """
         import random
        +
        +random.seed(42)
         import shuffling_library  # here
        """,
        seed_globals("random"),
    )


@pytest.mark.parametrize(
    ("module", "edited", "lines"),
    [
        ("def split():\n    return random.random()\n", "train.py", ("import random", "random.seed(7)")),
        ("X = random.random()\n", "data.py", ("random.seed(42)",)),
        ("def split():\n    return random.random()  # here\nX = split()\n", "data.py", ("random.seed(42)",)),
    ],
)
def test_another_module_is_seeded_itself_only_if_importing_it_draws(module, edited, lines):
    module = f"import random\n{module}"
    files = {"train.py": b"import torch, data\ntorch.manual_seed(7)\ndata.split()\n", "data.py": module.encode()}
    change = SeedGlobals(site_in(module, "data.py"), "random", Seed(42), "train.py")
    patch, _ = patched_files(files, [change])
    assert {edit.file for edit in patch.edits} == {edited} and patch.lines == {change: lines}


@pytest.mark.parametrize(
    "example",
    [
        """
         env = make()
         if record:
             env = Recorder(env)
        +env.action_space.seed(42)
         for _ in range(9):
             x = [env.action_space.sample() for _ in range(9)]
        """,
        """
         class Agent:
             def act(self):
                 return self.env.space.sample()  # here
             def __init__(self, seed):
                 self.env = make()
        +        self.env.space.seed(seed)
                 self.steps = 0
        """,
        """
         with make() as envs:
        +    envs[0].space.seed(42)
             # explore
             while True: envs[0].space.sample()
        """,
        """
         def train(env):
             log()
        +    env.space.seed(42)
             while True:
                 env.space.sample()  # here
         train(make())
        """,
        """
         def act():
             return env.space.sample()  # here
         if __name__ == "__main__":
             env = make()
        +    env.space.seed(42)
             act()
        """,
        """
        -if x: env = make(); env.space.sample()
        +if x: env = make(); env.space.seed(42); env.space.sample()
        """,
    ],
)
def test_an_object_is_seeded_once_after_it_is_made(example):
    assert_patches(example, seed_method())


def test_an_object_that_is_called_is_told_from_functions_and_modules():
    assert_patches(
        """
         import torch
         from torchvision.io import read_image
         augment = Compose()
        +augment.seed(42)
         def load(path):
             return torch.tensor(augment(read_image(path)), len(path))
        """,
        seed_method("__call__"),
    )


@pytest.mark.parametrize(
    "source",
    [
        "for _ in range(9):\n    env = make()\n    env.space.sample()",
        "env = make()\nx = [env.space.sample() for env in envs]",
        "def act(env):\n    env.space.sample()  # here\nwhile True: act(env)",
        "make().space.sample()",
    ],
)
def test_no_seed_is_added_where_it_would_repeat_the_same_numbers(source):
    assert patched(source, seed_method()) is None
