"""A patch keeps every other byte of a file, however that is saved, and the patched script runs."""

import ast
import json
import random
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from gpu_repro.execute.backends.interface import Launch
from gpu_repro.execute.script_command import as_script
from gpu_repro.notebook.cells import read_cells
from gpu_repro.patch.build import make_patch
from gpu_repro.patch.changes import (
    AddSwitches,
    CallSeedMethod,
    KeepInsertionOrder,
    Seed,
    SeedGlobals,
    SetArgument,
    SetSwitch,
    SortListing,
    SortSet,
    TakeInOrder,
)
from gpu_repro.probe.protocol.settings import Site
from patches import patched, patched_files, write_files

SCRIPT = """\
\"\"\"Données.\"\"\"
from __future__ import annotations
import os, time
from concurrent.futures import ThreadPoolExecutor, as_completed
from random import Random, random as draw
graine_é = 5
def set_seed(number): pass
set_seed(graine_é)
def main():
    print("é", draw())  # global
    print("é", Random(
    ).random())  # argument
    own = Random()
    if own: print([own.random() for _ in "ab"])  # method
    print("é", list(set("abcdefgh")))  # set
    print([type(item).__name__ for item in {object(), Random(1), draw, main}])  # objects
    for _, _, names in os.walk("data"):  # walk
        print(names)
    with os.scandir("data") as entries:  # scandir
        print([entry.name for entry in entries])
    os.environ["MODE"] = str(time.time()); print(os.environ["MODE"])  # switch
    pool = ThreadPoolExecutor(2)
    futures = [pool.submit(lambda n=n: time.sleep(n / 20) or n) for n in (1, 0)]
    print([future.result() for future in as_completed(futures)])  # order
main()
"""


def changes_for(name, data):
    def at(mark):
        return Site(name, next(n for n, line in enumerate(data.splitlines(), 1) if f"# {mark}".encode() in line))

    begin = data.index(b'set("abc')
    return [
        SeedGlobals(at("global"), "random", Seed(42), name),
        SetArgument(at("argument"), "Random", "", Seed(42), 0),
        CallSeedMethod(at("method"), "random", "seed", Seed(42)),
        SortSet(at("set"), begin, begin + len('set("abcdefgh")')),
        KeepInsertionOrder(at("objects")),
        SortListing(at("walk")),
        SortListing(at("scandir")),
        SetSwitch(at("switch"), 'os.environ["MODE"] = "fixed"'),
        TakeInOrder(at("order")),
        AddSwitches(name, ("sys.stdout.write('switched\\n')",), ("sys",)),
    ]


def saved_as(rng):
    """The script with a random choice of encoding, line breaks, indentation and ending."""
    text = SCRIPT.replace("    ", rng.choice(["    ", "\t", "  "]))
    encoding = rng.choice(["utf-8", "utf-8-sig", "latin-1"])
    text = rng.choice(["", "#!/usr/bin/env python\n"]) + "# coding: latin-1\n" * (encoding == "latin-1") + text
    text = text.replace("def main", rng.choice(["", "\f\n", "# \f\x1c \n", "\n" * 9]) + "def main")
    breaks = rng.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])
    if breaks == ["\r"] and encoding == "latin-1":  # Python then looks for the coding line in the whole file
        breaks = ["\r\n"]
    text = "".join(line + rng.choice(breaks) for line in text.split("\n")[:-1])
    return (text.rstrip() if rng.random() < 0.3 else text).encode(encoding)


def expected_output():
    first = random.Random(5)
    numbers = [first.random(), first.random()]
    lines = ["switched", f"é {numbers[0]}", f"é {numbers[0]}", numbers, f"é {list('abcdefgh')}"]
    lines += [["object", "Random", "builtin_function_or_method", "function"], list("abcdef"), list("abcdef")]
    return "".join(f"{line}\n" for line in [*lines, "fixed", [1, 0]])


@pytest.mark.parametrize("seed", range(12))
def test_with_every_change_the_script_prints_what_its_seed_gives(seed, tmp_path):
    rng = random.Random(seed)
    name, data = rng.choice(["train.py", "my code/学習 1.py", 'a"b\\c.py']), saved_as(rng)
    changes = changes_for(name, data)
    rng.shuffle(changes)
    patch, files = patched_files({name: data}, changes)
    assert list(patch.lines) == changes
    write_files(tmp_path, files | {f"data/{letter}": b"" for letter in "cfadbe"})
    done = subprocess.run([sys.executable, "-X", "utf8", name], cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert (done.stderr, done.stdout) == ("", expected_output())


@pytest.mark.parametrize("seed", range(60))
def test_any_choice_of_changes_touches_only_their_lines(seed):
    rng = random.Random(seed)
    data = saved_as(rng)
    changes = rng.sample(changes_for("train.py", data), rng.randint(1, 5))
    patch, files = patched_files({"train.py": data}, changes)
    ast.parse(files["train.py"])
    assert list(patch.lines) == changes and all(patch.lines.values())
    gone = set(data.splitlines(keepends=True)) - set(files["train.py"].splitlines(keepends=True))
    assert gone <= {data.splitlines(keepends=True)[one.site.line - 1] for one in changes if hasattr(one, "site")}
    assert all(
        line == line.strip() and line in files["train.py"].decode("latin-1" if b"latin" in data else "utf-8")
        for lines in patch.lines.values()
        for line in lines
    )


def test_the_diff_marks_only_the_edited_line_of_a_file_that_repeats_itself():
    patch, _ = patched_files({"a.py": b"f()\n" * 300}, [SetArgument(Site("a.py", 100), "f", "", "1")])
    assert patch.diff == "--- a/a.py\n+++ b/a.py\n@@ -97,7 +97,7 @@\n" + "-f()\n+f(1)\n".join([" f()\n" * 3] * 2)


@pytest.mark.parametrize(
    "newer",
    [
        "type Batch[T] = list[T]",
        "def first[T: (int, list[str])](items: list[T]) -> T: ...",
        "class Box[T]: ...",
        'print(f"{row["é"]:{width}} {{", f\'{", ".join(f\'{x}\' for x in y)}\')',
        'print(f"{\n    loss\n}")',
        'message = t"{loss}"',
        "try: pass\nexcept* OSError: pass",
        "try: pass\nexcept KeyError, OSError: pass",
        "x = y[*index]",
    ],
)
def test_syntax_that_is_newer_than_our_python_does_not_stop_a_change(newer):
    assert patched(f"{newer}\nf()\n", lambda site: SetArgument(site, "f", "", "1")) == f"{newer}\nf(1)\n"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.py", None),
        ("a.py", b""),
        ("a.py", b"f(\n"),
        ("a.py", b"f()\0"),
        ("a.py", b"f('\xff')"),
        ("a.py", b"f()  # comment\n" + b"x = " + b"1 + " * 100_000 + b"1"),
        ("a.py", b"# coding: nonsense\nf()"),
        ("a.py", b"# coding: hex\nf()"),
        ("/elsewhere/a.py", b"f()"),
        ("../a.py", b"f()"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_file_that_cannot_be_edited_is_left_out(name, data):
    good = SetArgument(Site("good.py", 1), "f", "", "1")
    changes = [SetArgument(Site(name, 1), "f", "", "1"), AddSwitches(name, ("x = 1",), ()), good]
    changes.append(SeedGlobals(Site(name, 1), "random", Seed(1), name))
    patch = make_patch(changes, {name: data, "good.py": b"f()"}.get)
    assert patch.lines == {good: ("f(1)",)} and {edit.file for edit in patch.edits} == {"good.py"}


@pytest.mark.parametrize("is_one_line", [False, True])
def test_a_notebook_is_patched_in_its_run_and_not_in_the_diff(tmp_path, is_one_line):
    cells = ["import os", "from random import Random\nif os:\n    a = Random()", "print('é', Random(None).random())"]
    cells.append("if os:\n    b = Random()\n    print(b.random(), a.random(), sys.platform)")
    path = tmp_path / "a.ipynb"
    nbformat.write(new_notebook(cells=list(map(new_code_cell, cells))), path)
    if is_one_line:
        path.write_text(json.dumps(json.loads(path.read_text())))
    code, read = "", read_cells(str(path))
    for cell in read:
        code += "\n" * (cell.start - 1 - code.count("\n")) + "\n".join(cell.lines) + "\n"
    changes = [
        AddSwitches(path.name, ("print('switched')", "pass"), ("sys",)),
        SetArgument(Site(path.name, read[2].start), "Random", "", Seed(3), 0),
        CallSeedMethod(Site(path.name, read[3].start + 2), "random", "seed", Seed(3)),
    ]
    patch = make_patch(changes, lambda _: code.encode())
    assert patch.diff == "" and list(patch.lines) == changes
    launch = as_script(
        Launch((str(path),), tmp_path, {"PYTHONUTF8": "1"}, None, tmp_path / "log", None), sys.executable, patch.edits
    )
    done = subprocess.run(
        [launch.argv[0], "-S", *launch.argv[1:]], env=launch.env, capture_output=True, encoding="utf-8"
    )
    number = random.Random(3).random()
    assert (done.stderr, done.stdout) == ("", f"switched\né {number}\n{number} {number} {sys.platform}\n")
