"""Add a spec to the Action's steps in a workflow that exists. The rest of its text stays as it is."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gpu_repro.errors import UserError
from gpu_repro.plan.spec_files import spec_files
from gpu_repro.spec.load import DEFAULT_SPEC

OUR_ACTION = re.compile(r"[^/]+/gpu-repro@.+")


def spec_input(text: str) -> list[str] | None:
    """Return the lines of the workflow's `spec`. It is None unless the Action's steps all have the same, plain one."""
    try:
        values = {_spec_of(step) for step in _our_steps(text)}
    except (yaml.YAMLError, RecursionError):
        return None
    if len(values) != 1 or "${{" in (value := values.pop()):
        return None
    return [line.strip() for line in value.split("\n") if line.strip()] or [str(DEFAULT_SPEC)]


def named_specs(lines: list[str], root: Path) -> list[Path]:
    """List the specs that these lines of `spec` name, and that exist."""
    found = []
    for line in lines:
        try:
            found += spec_files([root / line])
        except UserError:
            continue
    return [path.resolve() for path in found if path.is_file()]


def with_spec_input(text: str, lines: list[str]) -> str | None:
    """Return the workflow with these lines as each step's `spec`, or None if its layout does not allow that."""
    newline = "\r\n" if "\r\n" in text else "\n"
    for step in sorted(_our_steps(text), key=lambda step: -step.start_mark.index):
        start, end, new = _edit(text, step, lines)
        text = text[:start] + new.replace("\n", newline) + text[end:]
    return text if spec_input(text) == lines else None


def _edit(text: str, step: MappingNode, lines: list[str]) -> tuple[int, int, str]:
    """Return the span of text to replace for one step, and what takes its place."""
    inputs = _child(step, "with")
    if not isinstance(inputs, MappingNode):
        uses = _child(step, "uses") or step
        indent = step.start_mark.column
        end = _end_of_line(text, uses.end_mark.index)
        return end, end, f"\n{' ' * indent}with:\n{' ' * (indent + 2)}spec: {_block(lines, indent + 2)}"
    start, indent, old = inputs.start_mark.index, inputs.start_mark.column, _child(inputs, "spec")
    value = json.dumps("\n".join(lines)) if inputs.flow_style else _block(lines, indent)
    if old is None and inputs.flow_style:
        return start + 1, start + 1, f"spec: {value}, "
    if old is None:
        return start, start, f"spec: {value}\n{' ' * indent}"
    end = len(text[: old.end_mark.index].rstrip())
    if inputs.flow_style:
        return old.start_mark.index, end, value
    header, newline, rest = value.partition("\n")
    line_end = _end_of_line(text, end)
    return old.start_mark.index, line_end, header + text[end:line_end] + newline + rest  # a comment stays beside it


def _block(lines: list[str], indent: int) -> str:
    return "|" + "".join(f"\n{' ' * (indent + 2)}{line}" for line in lines)


def _end_of_line(text: str, index: int) -> int:
    return index + len(re.split(r"[\r\n]", text[index:], maxsplit=1)[0])


def _our_steps(text: str) -> Iterator[MappingNode]:
    jobs = _child(yaml.compose(text, yaml.SafeLoader), "jobs")
    for _, job in jobs.value if isinstance(jobs, MappingNode) else ():
        steps = _child(job, "steps")
        for step in steps.value if isinstance(steps, SequenceNode) else ():
            uses = _child(step, "uses")
            if isinstance(uses, ScalarNode) and OUR_ACTION.fullmatch(uses.value):
                yield step


def _spec_of(step: MappingNode) -> str:
    spec = _child(_child(step, "with"), "spec")
    return str(spec.value) if isinstance(spec, ScalarNode) else ""


def _child(node: Node | None, key: str) -> Node | None:
    entries = node.value if isinstance(node, MappingNode) else ()
    return next((value for name, value in entries if name.value == key), None)
