"""The Action's inputs, which arrive as GPU_REPRO_* variables. An empty one means the default."""

import functools
from collections.abc import Mapping
from pathlib import Path

from gpu_repro.errors import UserError, suggest
from gpu_repro.execute.backends import BACKENDS, CONTAINER, LOCAL
from gpu_repro.github import workflow_commands
from gpu_repro.github.base_commit import Base, find_base
from gpu_repro.github.job_container import cannot_start_containers
from gpu_repro.model.report import Shard
from gpu_repro.plan.shards import parse_shard
from gpu_repro.plan.spec_files import check_name, spec_files
from gpu_repro.spec.load import DEFAULT_SPEC, Overrides, load_spec


class Inputs:
    """Reads the inputs by name, and turns them into a command line."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.env = env
        self.out = Path(self.text("out"))
        self.backend = self.text("backend").lower() or (LOCAL if cannot_start_containers(env) else CONTAINER)
        lines = [line.strip() for line in self.text("spec").split("\n") if line.strip()]
        self._spec_lines = [] if lines == [str(DEFAULT_SPEC)] else lines
        self.specs = list(map(Path, self._spec_lines))

    def text(self, name: str) -> str:
        return self.env.get(f"GPU_REPRO_{name.upper()}", "").strip()

    def switch(self, name: str) -> bool:
        """Return a boolean input. It is on unless it says false, and anything but true or false gets a warning."""
        value = self.text(name).lower() or "true"
        if value not in ("true", "false"):
            workflow_commands.annotate(
                "warning", f"The input `{name}` must be true or false, not {value!r}. Taken as true."
            )
        return value != "false"

    def shard(self) -> Shard | None:
        return parse_shard(self.text("shard"))

    def name(self) -> str:
        return check_name(self.specs)

    @functools.cached_property
    def _spec_files(self) -> list[Path]:
        """A pattern that matches none is left for the check to report."""
        try:
            return spec_files(self.specs or [Path()])
        except UserError:
            return []

    def folders(self) -> list[Path]:
        """Return the folder of each spec, or else the current one."""
        return [path.parent for path in self._spec_files] or [Path()]

    def base(self) -> Base | None:
        """Return the base of the checkout, or None if this job has none."""
        return None if self.text("merge") else find_base(self.folders()[0], self.env)

    def has_paths(self) -> bool:
        """Whether a spec may be skipped, which needs the base even if nothing is compared with it."""
        return any(map(_has_paths, self._spec_files))

    def validate(self) -> None:
        """Raise a UserError for an input that has a wrong value, or that conflicts with another."""
        if self.backend not in BACKENDS:
            raise UserError(f"The input `backend` cannot be {self.backend!r}.", suggest(self.backend, BACKENDS))
        if self.text("shard") and not self.shard():
            raise UserError(f"The input `shard` cannot be {self.text('shard')!r}.", "Give it as I/N, such as 2/4.")
        if self.text("shard") and self.text("merge"):
            raise UserError("The inputs `shard` and `merge` are both set.", "Merge in a job of its own.")

    def arguments(self) -> list[str]:
        """Return the arguments of the `gpu-repro check` that these inputs ask for."""
        words = [f"./{line}" if line.startswith("-") else line for line in self._spec_lines]
        options = {"backend": self.backend, "gpus": self.text("gpus") or "all"}
        if base := self.base():
            options["against"] = base.commit if self.switch("against") else ""
            options["changed-since"] = base.commit if base.shows_whole_change and self.has_paths() else ""
        options["shard"] = self.text("shard")
        return ["check", *words, *(f"--{name}={value}" for name, value in options.items() if value)]


def _has_paths(spec: Path) -> bool:
    try:
        return bool(load_spec(spec, Overrides()).paths)
    except UserError:
        return False
