"""Causes in the user's Python, in scripts without torch, which start quickly. `test_diagnosis.py` has those with it."""

import subprocess
import sys

import pytest

from gpu_repro.pipeline.replay import judge_again
from gpu_repro.report.json_file import read_report

pytestmark = pytest.mark.slow

SPEC = "script: train.py\nargs: --seed 7\nmetrics: {x: {pattern: 'x (.+)'}}"
START = """
import argparse, random, sys, threading, time
import numpy as np
import noiselib
parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=1)
args = parser.parse_args()
began, name = time.time(), f"run-{random.Random().random()}"
"""
END = """
print(name, time.time() - began, file=sys.stderr)
print("x", sum(index * value for index, value in enumerate(values, 1)))
"""
LIBRARY = """
import random, sqlite3
import numpy as np

class Lazy:
    def __init__(self, seed=None):
        self.start = seed
    def draw(self):
        self.rng = getattr(self, "rng", None) or np.random.default_rng(self.start)
        return self.rng.random()

class Space:
    rng = None
    def seed(self, value=None):
        self.rng = np.random.default_rng(value)
    def sample(self):
        self.rng or self.seed()
        return self.rng.random()

class Closed:
    def __init__(self):
        self.rng = np.random.default_rng()

class Collector:
    def __init__(self, space):
        self.first = space.sample()
    def seed(self, value):
        pass

class Study:
    def __init__(self):
        self.sampler = Lazy()
    def suggest(self):
        return self.sampler.draw()

def two_streams():
    seed = np.random.randint(2**31)
    return random.Random(seed).random(), np.random.default_rng(seed).random()

def shuffled(count):
    rows = " union all ".join(f"select {number}" for number in range(count))
    return [row[0] for row in sqlite3.connect(":memory:").execute(f"select * from ({rows}) order by random()")]
"""
THREADS = """
values = [0] * 40
def fill(index):
    time.sleep(random.SystemRandom().random() / 50)
    {}
threads = [threading.Thread(target=fill, args=[index]) for index in range(40)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
"""
# The script, the finding, a part of its line, its library, and the line that the patch has for it.
CASES = {
    "seed parameter": (
        "noise = noiselib.Lazy()\nvalues = [noise.draw() for _ in range(4)]",
        ("unseeded-rng", "noiselib.Lazy()", "noiselib", "noise = noiselib.Lazy(seed=args.seed)"),
    ),
    "seed method": (
        "space = noiselib.Space()\nvalues = [space.sample() for _ in range(4)]",
        ("unseeded-rng", "space.sample()", "noiselib", "space.seed(args.seed)"),
    ),
    "object handed to another": (
        "space = noiselib.Space()\ncollector = noiselib.Collector(space)\nvalues = [collector.first]",
        ("unseeded-rng", "Collector", "noiselib", "space.seed(args.seed)"),
    ),
    "seed method that comes too late": (
        "collector = noiselib.Collector(noiselib.Space())\nvalues = [collector.first]",
        ("unseeded-rng", "Collector", "noiselib", None),
    ),
    "object that the library makes": (
        "study = noiselib.Study()\nvalues = [study.suggest()]",
        ("unseeded-rng", "suggest", "noiselib", None),
    ),
    "no way to seed": ("values = noiselib.Closed().rng.random(4)", ("unseeded-rng", "Closed", "noiselib", None)),
    "never seeded": ("values = np.random.rand(4)", ("unseeded-rng", "rand(4)", None, "np.random.seed(args.seed)")),
    "drawn seed": (
        "values = noiselib.two_streams()",
        ("unseeded-rng", "two_streams", "noiselib", "np.random.seed(args.seed)"),
    ),
    "drawn default": (
        "seed = random.randint(1, 10**6)\nnp.random.seed(seed)\nvalues = np.random.rand(4)",
        ("unseeded-rng", "random.randint", None, "random.seed(args.seed)"),
    ),
    "unknown source": (
        "rows = noiselib.shuffled(30)\nvalues = [row / 2 for row in rows]",
        ("varying-value", "noiselib.shuffled", "noiselib", None),
    ),
    "clock": (
        "start = time.perf_counter()\nrate = 1 - (time.perf_counter() - start)\nvalues = [rate]",
        ("clock-dependent", "rate = ", None, None),
    ),
    "shared generator": (
        "rng = random.Random(0)" + THREADS.format("values[index] = rng.random()"),
        ("shared-generator", "rng.random()", None, None),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_line_is_found_and_a_patch_is_offered_only_if_it_works(project, tmp_path, name):
    script, (code, line, library, fix) = CASES[name]
    installed = tmp_path / "site-packages"
    installed.mkdir()
    (installed / "noiselib.py").write_text(LIBRARY)
    checked = project.check(START + script + END, SPEC, env={"PYTHONPATH": str(installed)})
    (finding,) = checked.findings()
    assert (checked.exit_code, finding["code"], finding["line"]) == (1, code, project.line_of(line)), checked.stdout
    assert (finding["library"] or {}).get("package") == library
    assert (finding["fix"]["lines"], finding["fix"]["confirmed_by"]) == (([fix], 2) if fix else ([], 0))
    assert ("No call that seeds" in checked.stdout) == (name in ("never seeded", "drawn seed"))
    assert ("in another order" in finding["message"]) == (name == "unknown source")
    assert ("`collector.seed(args.seed)` was tried" in checked.stdout) == (name == "seed method that comes too late")
    assert ("Pass `seed` to `Lazy`." in checked.stdout) == (name == "object that the library makes")
    assert judge_again(checked.out) == read_report(checked.out)
    assert project.cli("fix").exit_code == (0 if fix else 2)
    if fix:
        words, env = [sys.executable, "train.py"], {"PYTHONPATH": str(installed)}
        assert len({subprocess.check_output(words, cwd=project.root, env=env) for _ in range(3)}) == 1


def test_two_rngs_on_one_line_are_two_findings(project):
    checked = project.check(
        START.replace("import noiselib", "") + "values = [random.random(), np.random.rand()]" + END, SPEC
    )
    assert [finding["line"] for finding in checked.findings()] == [project.line_of("values = ")] * 2, checked.stdout


def test_a_seed_that_comes_too_late_is_named_and_the_patch_follows_the_seed_option(project):
    project.write("noiselib.py", LIBRARY)
    project.write("tools.py", "import random\ndef set_seed(seed):\n    random.seed(seed)\n")
    body = (
        "from tools import set_seed\n"
        "def prepare(cfg):\n    rows = [random.random()]\n    set_seed(cfg['start'])\n    return rows\n"
        "values = prepare({'start': args.seed})\n"
    )
    (finding,) = project.check(START + body + END, SPEC).findings("unseeded-rng")
    assert finding["line"] == project.line_of("rows = ")
    late = f"only later, at tools.py:3, called from train.py:{project.line_of('set_seed(cfg')}."
    assert late in " ".join(finding["evidence"])
    assert (finding["fix"]["lines"], finding["fix"]["confirmed_by"]) == (["set_seed(cfg['start'])"], 2)
    assert project.cli("fix").exit_code == 0
    outputs = [subprocess.check_output([sys.executable, "train.py", "--seed", n], cwd=project.root) for n in "112"]
    assert outputs[0] == outputs[1] != outputs[2]


WORKERS = """
import multiprocessing, numpy as np
def work(worker):
    rows = np.random.rand(4)
    np.random.seed(SEED)
    print("x", rows.sum(), flush=True)
if __name__ == "__main__":
    for number in range(2):
        process = multiprocessing.get_context("spawn").Process(target=work, args=(number,))
        process.start(), process.join()
"""


@pytest.mark.parametrize(("seed", "lines"), [("worker", ["np.random.seed(worker)"]), ("7", [])])
def test_a_late_seed_is_not_set_earlier_if_every_worker_would_then_draw_alike(project, seed, lines):
    (finding,) = project.check(WORKERS.replace("SEED", seed), SPEC).findings("unseeded-rng")
    assert (finding["line"], finding["fix"]["lines"]) == (project.line_of("rows = "), lines)


# Like joblib's, these workers run none of the script. Which of them gets a task changes from run to run.
POOL_LIBRARY = """
import multiprocessing, random, sys, time
import numpy as np
def fold(number):
    time.sleep(random.SystemRandom().random() / 20)
    return np.random.rand()
def cross_validate():
    del sys.modules["__main__"].__file__
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        return pool.map(fold, range(24), chunksize=1)
"""


def test_a_worker_that_does_not_inherit_the_seed_is_named_at_the_line_that_starts_it(project, tmp_path):
    installed = tmp_path / "site-packages"
    installed.mkdir()
    (installed / "noiselib.py").write_text(POOL_LIBRARY)
    script = START + "np.random.seed(0)\nvalues = noiselib.cross_validate()" + END
    (finding,) = project.check(script, SPEC, env={"PYTHONPATH": str(installed)}).findings()
    assert (finding["code"], finding["line"]) == ("unseeded-rng", project.line_of("cross_validate"))
    assert "in a helper process" in finding["message"] and "in one process" in finding["fix"]["advice"]
    assert f"seeds it at train.py:{project.line_of('np.random.seed')}, which" in " ".join(finding["evidence"])
