"""Start runs from the checkpoint that an unbroken run has copied, and compare them with that run."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpu_repro.checks.interface import CaseContext
from gpu_repro.compare import resumed_results, undeclared
from gpu_repro.compare.agreement import RunsAgreement, agreement_of
from gpu_repro.compare.policy import Policy
from gpu_repro.compare.resumed import lined_up, step_with_its_weights
from gpu_repro.compare.resumed_results import OtherResult
from gpu_repro.errors import UserError
from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.model.report import NotCompared
from gpu_repro.probe.protocol.events import CheckpointCopied, CheckpointOpened, DataSetDrew
from gpu_repro.probe.protocol.resume import Resumption, State
from gpu_repro.recording.run_folder import Recording, by_seed
from gpu_repro.recording.saves import saves_in

HOW_TO_RESUME = (
    "In the spec, which `gpu-repro init` writes, put the arguments that make it resume under `resume.args`, such as "
    "`--resume-from {checkpoint}`."
)


class Crashed(UserError):
    """The resumed run is no evidence."""

    def __init__(self, cause: str, advice: str, log: str) -> None:
        super().__init__(cause, advice)
        self.log = log


@dataclass(frozen=True)
class Resumed:
    """A resumed run, beside the unbroken one."""

    recording: Recording
    from_step: int
    has_its_weights: bool  # else `from_step` is where the checkpoint was saved
    rests: tuple[Recording, Recording]  # the steps after the checkpoint, unbroken and resumed
    agreement: RunsAgreement  # of their training
    in_results: tuple[OtherResult | NotCompared, ...]  # compared only if that is identical

    @property
    def other_results(self) -> list[OtherResult]:
        others = (one for one in self.in_results if isinstance(one, OtherResult))
        return sorted(others, key=lambda one: one.difference.step)

    @property
    def not_compared(self) -> list[NotCompared]:
        return [*self.agreement.not_compared, *(one for one in self.in_results if isinstance(one, NotCompared))]

    @property
    def is_identical(self) -> bool:
        """Whether it trains as the unbroken run does."""
        return self.agreement.level == Agreement.BITWISE

    @property
    def alike_until(self) -> tuple[float, int]:
        """A sort key, by which the run that stays like the unbroken one for longest comes last."""
        first = self.agreement.comparison.first
        return first.order if first else (math.inf if self.is_identical else -1, 0)


class Checkpoint:
    """The checkpoint of one unbroken run. Its methods raise a UserError that says why it cannot be resumed."""

    def __init__(self, case: CaseContext, unbroken: Recording) -> None:
        self._case, self.unbroken = case, unbroken
        self.copied = _copy_in(unbroken, case)
        self.identical: Resumed | None = None  # the latest run that trained alike, with or without state put back
        self._draws: set[str] = set()  # of the unbroken run's data sets, after the checkpoint
        # The run's copy of the project is p/NAME.
        folder, _, rest = self.copied.checkpoint.partition("/")
        self.name = rest.partition("/")[2] or "." if folder == "p" else f"{{out}}/{rest}" if folder == "out" else rest

    def resume(self) -> Resumed:
        recording = self._run("resume", Resumption(self.copied.copy, self.copied.checkpoint, self.copied.files))
        given = f" Its checkpoint was {self.name}; `resume.checkpoint` can name another."
        if recording.failure and (recording.has_steps or recording.exit.code or recording.exit.timed_out):
            cause = recording.failure.message.replace(f"The {Mode.DETERMINISTIC} run", "The resumed run")
            raise Crashed(cause, recording.failure.advice + given, recording.failure.log)
        if not (recording.has_steps and recording.trainer.trains):
            raise UserError(
                "The resumed run did not train.", f"It may take the checkpoint for the end of its work.{given}"
            )
        step = step_with_its_weights(self.unbroken, recording, self.copied.step - 1)
        has_loaded = bool(recording.events(CheckpointOpened))
        if not has_loaded and (step == 0 or step_with_its_weights(self.unbroken, recording, 0) == 0):
            raise UserError(f"The script starts afresh, and does not load {self.name}.", HOW_TO_RESUME)
        return self._compared(recording, step or self._step_of_saving(), has_its_weights=bool(step))

    def keep_state(self, resumed: Resumed) -> bool:
        """Run the script unbroken again, and keep its state after the checkpoint. Returns whether that worked."""
        wanted = replace(self._resumption_after(resumed), keeps_state=True)
        run = replace(self.unbroken.run, purpose="keep the state at the checkpoint", resume=wanted)
        (recording,) = self._case.execute([run])
        if recording.ok:  # a resumed run whose generators start afresh repeats the earlier draws
            since = max(recording.trainer.series.clock[: resumed.from_step], default=0)
            self._draws = {event.states for event in recording.events(DataSetDrew) if event.clock > since}
        return recording.ok

    def data_set_draws_otherwise(self, trial: Resumed) -> bool:
        """Whether a run with state put back has random draws in its data set that the unbroken run has not."""
        return any(event.states not in self._draws for event in trial.recording.events(DataSetDrew))

    def resume_with(
        self, resumed: Resumed, put_back: tuple[State, ...], purpose: str, after_loading: bool = True
    ) -> Resumed | None:
        """Resume again, with some of the kept state put back. Returns None if the script does not stand that."""
        wanted = replace(self._resumption_after(resumed), put_back=put_back, after_loading=after_loading)
        recording = self._run(purpose, wanted)
        return self._compared(recording, resumed.from_step, True) if recording.ok else None

    def _resumption_after(self, resumed: Resumed) -> Resumption:
        assert resumed.recording.run.resume is not None
        return replace(resumed.recording.run.resume, step=resumed.from_step, unit=str(self.unbroken.trainer.unit))

    def _run(self, purpose: str, resumption: Resumption) -> Recording:
        """It goes as far as the unbroken run did. If that ended by itself, it is stopped only when it goes further."""
        total = self.unbroken.trainer.step_count
        steps = total - (self.copied.step - 1) if self.unbroken.stopped else total + 1
        run = replace(self.unbroken.run, purpose=purpose, steps=steps, resume=resumption, base=False)
        return self._case.execute([run])[0]

    def _compared(self, recording: Recording, from_step: int, has_its_weights: bool) -> Resumed:
        rests, spec = lined_up(self.unbroken, recording, from_step), replace(self._case.spec, metrics=())
        policy = Policy(spec.ignore, sides_differ=True)
        agreement = agreement_of(spec, rests, policy)
        is_identical = agreement.level == Agreement.BITWISE
        in_results = self._in_results(recording, from_step, policy) if is_identical else ()
        resumed = Resumed(recording, from_step, has_its_weights, rests, agreement, tuple(in_results))
        self.identical = resumed if is_identical else self.identical
        return resumed

    def _in_results(self, recording: Recording, from_step: int, policy: Policy) -> Iterator[OtherResult | NotCompared]:
        unbroken = self.unbroken
        yield from resumed_results.evidence_in(unbroken, recording, from_step, policy)
        repeats = by_seed(self._case.compared.usable(Mode.DETERMINISTIC))[unbroken.run.seed][1:]
        copied_at = unbroken.trainer.series.clock[self.copied.step - 1]
        yield from undeclared.differences_from(recording, [unbroken, *repeats], policy, since=copied_at)

    def _step_of_saving(self) -> int:
        steps = (save.step for save in saves_in(self.unbroken) if save.step < self.copied.step)
        return max(steps, default=0) or self.copied.step - 1


def _copy_in(unbroken: Recording, case: CaseContext) -> CheckpointCopied:
    if not (unbroken.has_steps and unbroken.trainer.trains):
        raise UserError("The script trains nothing that we can see.", "Leave out `resume`.")
    if len({process.role.rank for process in unbroken.main_trainers}) < len(unbroken.main_trainers):
        raise UserError("The script trains in several processes or tests in turn.", "Give `resume` a spec for one.")
    copies = [event for event in unbroken.trainer.events if isinstance(event, CheckpointCopied)]
    if copies and copies[-1].error:
        raise UserError(f"The checkpoint could not be copied: {copies[-1].error}.", "Point TMPDIR at a larger disk.")
    if copies and not copies[-1].checkpoint.startswith(".."):
        return copies[-1]
    steps, pattern = unbroken.trainer.step_count, case.spec.resume and case.spec.resume.checkpoint
    saves = [save for save in saves_in(unbroken) if 0 < save.step < steps]
    if copies or any(save.line.file.startswith("/") for save in saves):
        advice = "Have it save under `{out}`, or at a path that is relative to the project."
        raise UserError("The script saves outside the project, where all runs would share one checkpoint.", advice)
    if pattern:
        saved = f"It saved {saves[0].name}." if saves else "Make it save more often, or raise `steps`."
        raise UserError(f"Nothing that matches {pattern} was written between step 1 and step {steps}.", saved)
    advice = "Make it save more often, or raise `steps`. If it does save, name the file under `resume.checkpoint`."
    raise UserError(f"The script never saves a checkpoint between step 1 and step {steps}.", advice)
