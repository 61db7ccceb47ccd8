"""`autotuning`: kernels are chosen by timing them, and the choice changes the result."""

from collections.abc import Iterator, Sequence

from gpu_repro.diagnose.ablation import Suspect
from gpu_repro.diagnose.experiments import Cause
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.plan.recipe_lines import export_line, flag_line
from gpu_repro.probe.protocol.events import AutotunerChose, CompilerImported, SwitchSet
from gpu_repro.probe.protocol.settings import BENCHMARK, Intervention, Source
from gpu_repro.recording.run_folder import Recording, events_in

INDUCTOR = "TORCHINDUCTOR_DETERMINISTIC"


def suspects(traced: Sequence[Recording]) -> Iterator[Suspect]:
    """Yield the Triton kernels for which two runs chose different configurations."""
    by_kernel: dict[str, list[AutotunerChose]] = {}
    for choice in events_in(traced, AutotunerChose):
        by_kernel.setdefault(choice.kernel, []).append(choice)
    for kernel, choices in by_kernel.items():
        site = choices[0].site
        each_run = {
            tuple(sorted(one.config for one in run.events(AutotunerChose) if one.site == site)) for run in traced
        }
        if len(each_run) > 1:
            finding = Finding(
                Code.AUTOTUNING,
                Severity.WARNING,
                f"Triton's autotuner chose differently for {kernel} between runs",
                op=kernel,
                evidence=(f"It chose: {' / '.join(dict.fromkeys(choice.config for choice in choices))}.",),
                fix=Fix("Keep only the first of the kernel's `configs`."),
            )
            yield Suspect.of(Source.AUTOTUNING, kernel, finding.at(site))


def candidates(as_written: Recording) -> Iterator[Cause]:
    """Yield cuDNN's and torch.compile's autotuners, if in use. One is a cause only if turning it off helps."""
    if as_written.trainer.flags.get(BENCHMARK) and "cudnn" in as_written.versions:
        sites = [one.site for one in as_written.events(SwitchSet) if (one.switch, one.value) == (BENCHMARK, "True")]
        message = "cuDNN picks its convolution kernels by timing them, and the choice changes the result"
        fix = Fix.python("Change this line to:", flag_line(BENCHMARK, False))
        finding = Finding(Code.AUTOTUNING, Severity.WARNING, message, fix=fix).at(sites[-1] if sites else None)
        yield Cause(finding, Intervention(flags={BENCHMARK: False}), only_by_fix=True)
    if as_written.events(CompilerImported):
        message = "torch.compile picks its kernels by timing them, and the choice changes the result"
        fix = Fix.shell("Set this before Python starts:", export_line({INDUCTOR: "1"}))
        finding = Finding(Code.AUTOTUNING, Severity.WARNING, message, fix=fix)
        yield Cause(finding, Intervention(variables={INDUCTOR: "1"}), only_by_fix=True)
