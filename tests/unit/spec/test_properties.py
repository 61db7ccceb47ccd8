"""What holds for every spec: how it is saved changes nothing, and no spec gives a traceback or takes long."""

import itertools
import re
import time

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_repro.errors import UserError
from gpu_repro.spec.load import Overrides, load_spec
from gpu_repro.util.json_schema import load_schema

TEXT = st.text(st.characters(exclude_categories=["C"], exclude_characters="{}"), min_size=1, max_size=12)
WORD = st.from_regex(r"[a-z]{1,3}[0-9]", fullmatch=True)
VALID = st.fixed_dictionaries(
    {"command": st.lists(TEXT, min_size=1, max_size=3), "name": TEXT},
    optional={
        "seeds": st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=3, unique=True),
        "env": st.dictionaries(WORD, TEXT, max_size=2),
        "tolerance": st.floats(0, 1e6),
        "outputs": st.lists(TEXT, max_size=2),
        "metrics": st.dictionaries(WORD, st.fixed_dictionaries({"file": TEXT, "curve": st.booleans()}), max_size=2),
    },
)
KEYS = [
    *load_schema("spec")["properties"],
    "file",
    "key",
    "pattern",
    "curve",
    "abs",
    "include",
    "exclude",
    "image",
    "<<",
]
ODD = ["\0", "\ud800", "{seed}", "{x}", "(", "(.)", "'", "~nobody", "a" * 300, "9" * 400 + "s", "1,5", "15%", "x.ipynb"]
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(ODD),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([*KEYS, "Name"]), inner, max_size=3),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("проект 日本語") / "my spec.yml"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_spec(path, Overrides())

    return load


def dump(data, **options):
    return yaml.safe_dump(data, default_style='"', width=1000, **options).replace("!!bool ", "").replace("!!int ", "")


@settings(max_examples=60)
@given(VALID, st.sampled_from(["utf-8-sig", "utf-16", "utf-32"]), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_how_a_spec_is_saved_changes_nothing(load, data, encoding, newline, flow):
    plain = load(dump(data))
    assert (plain.name, plain.command.words, plain.env) == (data["name"], tuple(data["command"]), data.get("env", {}))
    shouted = dump({key.upper(): value for key, value in data.items()}, allow_unicode=True, default_flow_style=flow)
    assert load(shouted.replace("\n", newline).encode(encoding)) == plain


@given(st.dictionaries(st.sampled_from(KEYS), ANYTHING, max_size=2), st.sampled_from(["command", "script"]))
def test_any_structure_loads_or_names_its_line(load, data, start):
    try:
        assert load(yaml.safe_dump({start: "python"} | data)).cases
    except UserError as error:
        assert re.search(r"my spec\.yml:\d+: ", error.cause)


@given(st.lists(st.sampled_from([*"\n\t :-[]{},&*!|>'\"#%?\\\0é", "command", "a", "<<", "---", "\\U99999999"])))
def test_any_text_loads_or_names_its_file(load, pieces):
    try:
        assert load("".join(pieces)).cases
    except UserError as error:
        assert "my spec.yml" in error.cause


@settings(max_examples=40)
@given(st.dictionaries(WORD, st.lists(WORD, min_size=2, max_size=3, unique=True), min_size=1, max_size=3))
def test_a_matrix_is_its_product_less_what_is_excluded(load, axes):
    key, values = next(iter(axes.items()))
    cases = load(dump({"command": "a", "matrix": axes | {"exclude": [{key: values[0]}]}}, sort_keys=False)).cases
    assert [tuple(case.values()) for case in cases] == list(itertools.product(*(axes | {key: values[1:]}).values()))


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("env:\n\tA:\t'b\tc'\t# why\nsteps:\t3", "env: {A: 'b\tc'}\nsteps: 3"),
        ("Tolerance:\n  loss:\n    REL: 0,002", "tolerance: {loss: {rel: 0.002}}"),
        ("seeds: 1, 2, 3\nGPUs-per-run: '2'", "seeds: [1, 2, 3]\ngpus_per_run: 2"),
        ("seeds: 7\nreplacements: Yes\nrequire: As Written", "seeds: [7]\nreplacements: true\nrequire: as-written"),
    ],
)
def test_what_has_one_meaning_is_taken(load, typed, clean):
    assert load(f"command: a\n{typed}") == load(f"command: a\n{clean}")


def nested_aliases(leaf):
    return f"a0: &a0 [{leaf}]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9))


REFUSED = {
    "expected a number": "tolerance: 1,000",
    "decimal point": "tolerance: {loss: {abs: 0,5}}",
    "larger than 1 MiB": "#" * (1 << 20),
    "expands to more than 100,000 values": nested_aliases("x"),
    "2 MiB": nested_aliases("x" * 10_000),
    "20 levels": "args: " + "[" * 100_000,
    "longer than 20,000 characters": "args: " + "1" * 30_000 + "x",
    "more than 2000 combinations": "matrix: {" + "".join(f"k{n}: [1, 2]," for n in range(60)) + "}",
    "more than 100 keys": "matrix: {" + "".join(f"k{n}: [1]," for n in range(101)) + "}",
    "at most 1,000 entries": f"seeds: {list(range(1001))}",
    "more than 1,000,000 times": "metrics: {a: {pattern: '((?:a{9999}){9999}){9999}'}}",
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_ambiguous_or_beyond_a_limit_is_refused_quickly(load, message):
    began = time.process_time()
    with pytest.raises(UserError, match=message):
        load(f"command: a\n{REFUSED[message]}")
    assert time.process_time() - began < 3
