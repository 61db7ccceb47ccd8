"""What `diff` found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpu_repro.model.enums import Verdict
from gpu_repro.model.report import NotCompared


@dataclass(frozen=True)
class Answer:
    verdict: Verdict  # a pass is "same", and an error "could not tell"
    sentences: Sequence[str]  # the first is the answer
    not_compared: Sequence[NotCompared] = ()
    environments: tuple[Mapping[str, str], Mapping[str, str]] | None = None
