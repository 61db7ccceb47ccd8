"""The Action's inputs, which arrive as GPU_REPRO_* variables. An empty one means the default."""

from collections.abc import Mapping
from pathlib import Path

from gpu_repro.errors import UserError, suggest
from gpu_repro.execute.backends import BACKENDS, CONTAINER
from gpu_repro.github import workflow_commands
from gpu_repro.github.base_commit import base_commit
from gpu_repro.model.report import Shard
from gpu_repro.plan.shards import parse_shard


class Inputs:
    """Reads the inputs by name, and turns them into a command line."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.env = env
        self.out = Path(self.text("out"))
        self.backend = self.text("backend").lower() or CONTAINER
        self.spec = None if self.text("spec") in ("", "gpu-repro.yml") else Path(self.text("spec"))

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

    def base(self) -> str | None:
        """Return the commit to compare against, or None if this job compares with none."""
        return base_commit(self.env) if not self.text("merge") and self.switch("against") else None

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
        spec = self.text("spec")
        words = [f"./{spec}" if spec.startswith("-") else spec] if self.spec else []
        options = {"backend": self.backend, "gpus": self.text("gpus") or "all"}
        options |= {"against": self.base() or "", "shard": self.text("shard")}
        return ["check", *words, *(f"--{name}={value}" for name, value in options.items() if value)]
