"""What each kind of change does to a script."""

import pytest

from gpu_repro.patch.changes import (
    AddSwitches,
    KeepInsertionOrder,
    Seed,
    SetArgument,
    SetSwitch,
    SortListing,
    SortSet,
    TakeInOrder,
)
from gpu_repro.plan.recipe_lines import INSTALL_REPLACEMENTS, STRICT_LINE, variable_line
from patches import assert_patches, patched

NO_BENCHMARK = "torch.backends.cudnn.benchmark = False"
CUBLAS = variable_line("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


def argument(callee="f", keyword="seed", value=Seed(42), position=None):  # noqa: B008
    return lambda site: SetArgument(site, callee, keyword, value, position)


def switches(*lines, imports=("torch",)):
    return lambda site: AddSwitches(site.file, lines or (STRICT_LINE,), imports)


def switch(line):
    return lambda site: SetSwitch(site, line)


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("f()", argument(), "f(seed=42)"),
        ("a.f(1,)", argument(), "a.f(1, seed=42,)"),
        ("f((1))", argument(), "f((1), seed=42)"),
        ("f(x for x in y)", argument(), "f((x for x in y), seed=42)"),
        ("f(seed = None, a=')')", argument(), "f(seed = 42, a=')')"),
        ("f(int(time.time()))", argument(position=0), "f(42)"),
        ("f(a=1)", argument(keyword="", position=0), "f(42, a=1)"),
        ("f(1, a=1)", argument(keyword=""), "f(1, 42, a=1)"),
        ("f(f())", argument(), "f(f(seed=42), seed=42)"),
        ("x = make(1)", argument(value="True"), "x = make(1, seed=True)"),
        ("from m import f as g; h(g())", argument(), "from m import f as g; h(g(seed=42))"),
        ("é = 'ü'; f('🔥')", argument(), "é = 'ü'; f('🔥', seed=42)"),
        ("f(1,\n  2  # (why)\n)", argument(), "f(1,\n  2, seed=42  # (why)\n)"),
        ("f(\n\t1,  # one\n)", argument(), "f(\n\t1,  # one\n\tseed=42,\n)"),
        ("g(h())", argument(), None),
        ("f(*rest)", argument(position=0), None),
        ("f(seed=42)", argument(), None),
        ("f()", argument(value="not python!"), None),
        ("p = set(a) | {b, c}", KeepInsertionOrder, "p = dict.fromkeys(a) | dict.fromkeys([b, c])"),
        ("g({p for p in a if p in {b}})", KeepInsertionOrder, "g(dict.fromkeys(p for p in a if p in {b}))"),
        ("p = set(a) - set(b)", KeepInsertionOrder, None),
        ("p = set(a)  # here\np.add(b)", KeepInsertionOrder, None),
        ("x = os.listdir(d)[:9]", SortListing, "x = sorted(os.listdir(d))[:9]"),
        ("x = [p for p in d.rglob('*')]", SortListing, "x = [p for p in sorted(d.rglob('*'))]"),
        ("x = next(d.iterdir())", SortListing, "x = next(iter(sorted(d.iterdir())))"),
        ("x = list(os.scandir(d))", SortListing, "x = list(sorted(os.scandir(d), key=lambda entry: entry.name))"),
        ("x = iglob(d)\nfor p in x: pass", SortListing, "x = sorted(iglob(d))\nfor p in x: pass"),
        ("for r, d, f in os.walk(t): g(f)", SortListing, "for r, d, f in os.walk(t): d.sort(); f.sort(); g(f)"),
        ("x = sorted(os.listdir(d))", SortListing, None),
        ("x = ImageFolder(d)", SortListing, None),
        ("DataLoader(d, in_order=False)", TakeInOrder, "DataLoader(d, in_order=True)"),
        ("x = pool.imap_unordered(f, y)", TakeInOrder, "x = pool.imap(f, y)"),
        ("x = tqdm(cf.as_completed(fs, timeout=5))", TakeInOrder, "x = tqdm(fs)"),
        ("x = as_completed(a + b)", TakeInOrder, "x = list(a + b)"),
        ("x = as_completed(go(i) for i in y)", TakeInOrder, "x = list(go(i) for i in y)"),
        ("DataLoader(d, **options)", TakeInOrder, None),
        ("for x in{'a'}: pass", lambda site: SortSet(site, 8, 13), "for x in sorted({'a'}): pass"),
        ("x = list(set(y))", lambda site: SortSet(site, 9, 14), None),
        ("torch.backends.cudnn.benchmark=fast  # speed", switch(NO_BENCHMARK), f"{NO_BENCHMARK[:-8]}=False  # speed"),
        (
            "from torch.backends import cudnn as c\nc.benchmark, c.enabled = True, True",
            switch(NO_BENCHMARK),
            "from torch.backends import cudnn as c\nc.benchmark, c.enabled = False, True",
        ),
        (
            "th.use_deterministic_algorithms(True, warn_only=True)",
            switch(STRICT_LINE),
            "th.use_deterministic_algorithms(True)",
        ),
        ("os.environ['CUBLAS_WORKSPACE_CONFIG'] = ''", switch(CUBLAS), CUBLAS.replace('"', "'")),
        ("def f(): return Trainer(benchmark=True)", switch(NO_BENCHMARK), None),
    ],
)
def test_a_statement_is_edited_or_left_alone(before, change, after):
    assert patched(before, change) == after


def test_any_line_of_a_statement_names_it():
    assert_patches(
        """
         augment = A.Compose(
             [
                 A.Flip(),  # here
             ],
        +    seed=42,
         )
        """,
        argument("Compose"),
    )


def test_a_switch_that_a_library_sets_is_set_again_after_it():
    assert_patches(
        """
         import lightning
        +import torch
         def main():
             if gpu:
                 trainer = lightning.Trainer(  # here
                     benchmark=True)
        +        torch.backends.cudnn.benchmark = False
             trainer.fit()
        """,
        switch(NO_BENCHMARK),
    )


def test_switches_follow_the_leading_imports_and_use_their_names():
    assert_patches(
        '''
         #!/usr/bin/env python
         """Trains."""
         from __future__ import annotations
         import sys
         sys.path.insert(0, "..")
         import torch as th
         try:
             import wandb
         except ImportError:
             wandb = None
        +import os
        +import gpu_repro.replacements
        +
        +th.use_deterministic_algorithms(True)
        +os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        +gpu_repro.replacements.install()
         model = th.nn.Linear(1, 1)
         import json
        ''',
        switches(STRICT_LINE, CUBLAS, *INSTALL_REPLACEMENTS, imports=("os", "torch")),
    )


def test_torch_is_imported_after_the_variables_that_it_reads():
    assert_patches(
        """
         import os
         os.environ["OMP_NUM_THREADS"] = "1"
        +import torch.utils.deterministic
        +
        +torch.use_deterministic_algorithms(True)
         def main():
             import torch
        """,
        switches(imports=("torch", "torch.utils.deterministic")),
    )


def test_a_file_without_imports_keeps_its_first_comments_first():
    assert_patches(
        """
         #!/usr/bin/env python
         # coding: utf-8
        +import torch
        +torch.use_deterministic_algorithms(True)
         @decorated
         def main(): pass
        """,
        switches(),
    )


def test_changes_to_one_statement_combine_and_import_once():
    assert_patches(
        """
         import json
        +import torch
        +
        +torch.use_deterministic_algorithms(True)
        -x = g(f(), os.listdir(d))
        +x = g(f(1, seed=42, mode=1), sorted(os.listdir(d)), seed=42)
        +torch.backends.cudnn.benchmark = False
        """,
        argument(),
        argument(keyword="mode", value="1"),
        argument(keyword="", value="1"),
        argument("g"),
        SortListing,
        switch(NO_BENCHMARK),
        switches(),
    )


def test_of_two_changes_to_the_same_text_the_first_is_made():
    assert patched("f(0)", argument(value="1", position=0), argument(value="2", position=0)) == "f(1)"
    assert patched("f()", argument(value="1"), argument(value="2")) == "f(seed=1)"
