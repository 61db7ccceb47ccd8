"""A seeding call that comes too late is repeated earlier, with the script's own seed."""

import pytest

from gpu_repro.patch.changes import SeedEarlier
from gpu_repro.probe.protocol.settings import Site
from patches import assert_patches, patched, patched_files


def direct(site):
    return SeedEarlier(site, None)


@pytest.mark.parametrize(
    "example",
    [
        """
         import torch
         def prepare(cfg):
             "Load the data."
        +    torch.manual_seed(cfg["training"].get("seed", 42))
             data = load(cfg)
             torch.manual_seed(cfg["training"].get("seed", 42))  # here
        """,
        """
         import random
         cfg = defaults()
         cfg.merge_from_file(path)
        +random.seed(cfg.SEED)
         random.shuffle(rows)
         random.seed(cfg.SEED)
        """,
        """
         import random
         cfg = read()
         cfg["seed"] = int(sys.argv[1])
        +random.seed(cfg["seed"])
         cfg["rows"] = split()
         random.seed(cfg["seed"])
        """,
        """
         import torch
         def main(args):
             rank = start()
        +    if args.seed is not None:
        +        torch.manual_seed(args.seed + rank)
             head = make()
             if args.seed is not None:
                 print("seeding")
                 torch.manual_seed(args.seed + rank)
        """,
        """
         def set_seed():
             random.seed(args.seed)
         args = parse()
        +set_seed()
         rows = split()
         set_seed()
        """,
    ],
)
def test_the_call_is_repeated_as_soon_as_its_seed_is_known(example):
    assert_patches(example, direct)


@pytest.mark.parametrize(
    "source",
    [
        "rows = split()\nargs = parse()\nrandom.seed(args.seed)",
        "rows = split()\nif args.seed:\n s = args.seed + 1\n random.seed(s)",
        "rows = split()\ntrain(args.seed)",
        "rows = split()\ngenerator = random.seed(1)",
        "def start(seed):\n np.random.seed(seed)\n random.seed(seed)",
    ],
)
def test_a_call_that_cannot_run_earlier_or_does_more_than_seed_is_left_alone(source):
    assert patched(f"import random\nimport numpy as np\n{source}\n", direct) is None


@pytest.mark.parametrize(("helper", "file"), [("set_seed", "train.py"), ("build", "tools.py")])
def test_only_a_seeding_helper_is_called_again_and_once_for_all_its_generators(helper, file):
    files = {
        "train.py": f"rows = split()\n{helper}(cfg.seed)\n".encode(),
        "tools.py": f"import random, torch\ndef {helper}(s):\n f()\n random.seed(s)\n torch.manual_seed(s)\n".encode(),
    }
    _, after = patched_files(files, [SeedEarlier(Site("tools.py", line), Site("train.py", 2)) for line in (4, 5)])
    assert [name for name in files if after[name] != files[name]] == [file]
    assert after["train.py"].count(b"(cfg.seed)") == (2 if helper == "set_seed" else 1)
