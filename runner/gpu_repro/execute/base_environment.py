"""Build the environments that the commit of --against asks for, from its own spec and its own files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.interface import Backend, Target
from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.plan.runs import Case
from gpu_repro.spec.environment import Environment
from gpu_repro.spec.load import Overrides, load_spec
from gpu_repro.spec.model import Spec


def base_targets(
    backend: Backend, spec: Spec, workspace: Workspace, cases: Sequence[Case], todays: Sequence[Target]
) -> list[Target] | None:
    """Return a target for each case at the base, or None if the back end builds no environments.

    `workspace` holds the base commit. Raises UserError if its environment cannot be had.
    """
    builder = backend.for_project(workspace)
    if builder is None:
        return None
    at_base = _spec_at_base(spec, workspace)
    targets = builder.targets([_environment_of(case, spec, at_base, workspace) for case in cases])
    if any(old.gpus != new.gpus for old, new in zip(targets, todays, strict=True)):
        raise UserError("It cannot use the same GPUs.")
    return targets


def _spec_at_base(spec: Spec, workspace: Workspace) -> Spec | None:
    """Return the spec as the base has it, or None if it has none that is valid."""
    try:
        return load_spec(_in_copy(spec.path.resolve(), workspace), Overrides()) if spec.path else None
    except UserError:
        return None


def _environment_of(case: Case, spec: Spec, at_base: Spec | None, workspace: Workspace) -> Environment:
    """Return what the base's spec says for this case. If that says nothing, it is today's, with the base's files."""
    if at_base is not None:
        alike = zip(at_base.cases, at_base.environments, strict=True)
        found = next((one for values, one in alike if values.items() <= case.values.items()), None)
        if found is None and all(one == at_base.environments[0] for one in at_base.environments):
            found = at_base.environments[0]
        if found is not None and (found.image or found.needs_build):
            return found
    today = spec.environments[case.number - 1]
    files = {name: path for name in ("dockerfile", "requirements") if (path := getattr(today, name))}
    for path in files.values():
        if not _in_copy(path, workspace).is_file():
            raise UserError(f"It has no {path.name}.")
    return replace(today, **{name: _in_copy(path, workspace) for name, path in files.items()})  # type: ignore[arg-type]


def _in_copy(path: Path, workspace: Workspace) -> Path:
    """Return the base's version of one of the project's files. A path outside the project stays as it is."""
    if not path.is_relative_to(workspace.root):
        return path
    return workspace.source_of("").resolve() / path.relative_to(workspace.root)


def changed_packages(old: Target, new: Target) -> dict[str, tuple[str | None, str | None]]:
    """Return both versions of Python and of each package, where they differ. None means that it is not installed."""
    before, after = ({"python": one.python_version, **dict(sorted(one.packages.items()))} for one in (old, new))
    return {name: (before.get(name), after.get(name)) for name in before | after if before.get(name) != after.get(name)}
