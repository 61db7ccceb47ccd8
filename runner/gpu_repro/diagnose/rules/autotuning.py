"""`autotuning`: kernels are chosen by timing them, and the choice changes the result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.diagnose.ablation import ablate
from gpu_repro.diagnose.rule import Area, Cause, Divergence, Rule
from gpu_repro.model.codes import Code
from gpu_repro.model.finding import Fix
from gpu_repro.patch.changes import SetSwitch
from gpu_repro.plan.recipe_lines import export_line, flag_line
from gpu_repro.probe.protocol.events import AutotunerChose, CompilerImported, SwitchSet
from gpu_repro.probe.protocol.settings import BENCHMARK, Intervention, Source
from gpu_repro.recording.run_folder import Recording, events_in

INDUCTOR = {"TORCHINDUCTOR_DETERMINISTIC": "1"}


def suspects(traced: Sequence[Recording]) -> Iterator[Cause]:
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
            message = f"Triton's autotuner chose differently for {kernel} between runs"
            evidence = f"It chose: {' / '.join(dict.fromkeys(choice.config for choice in choices))}."
            finding = RULE.finding(message, Fix("Keep only the first of the kernel's `configs`."), choices[0], evidence)
            yield Cause.of(Source.AUTOTUNING, kernel, replace(finding, op=kernel))


def investigate(divergence: Divergence) -> list[Cause]:
    """Turn off cuDNN's and torch.compile's autotuners, if they are in use."""
    found = [] if divergence.is_strictest or not divergence.sample.on_gpu else list(_in_use(divergence.sample))
    return ablate(divergence, found) if found else []


def _in_use(as_written: Recording) -> Iterator[Cause]:
    if as_written.trainer.flags.get(BENCHMARK) and "cudnn" in as_written.versions:
        setters = [one for one in as_written.events(SwitchSet) if (one.switch, one.value) == (BENCHMARK, "True")]
        message = "cuDNN picks its convolution kernels by timing them, and the choice changes the result"
        line = flag_line(BENCHMARK, False)
        finding = RULE.finding(message, Fix.python("Change this line to:", line), setters[-1] if setters else None)
        changes = tuple(SetSwitch(one.site, line) for one in setters if one.site)
        yield Cause(finding, Intervention(flags={BENCHMARK: False}), (changes,), may_cost=True)
    if as_written.events(CompilerImported):
        message = "torch.compile picks its kernels by timing them, and the choice changes the result"
        finding = RULE.finding(message, Fix.shell("Set this before Python starts:", export_line(INDUCTOR)))
        yield Cause(finding, Intervention(variables=INDUCTOR), exports=INDUCTOR)


RULE = Rule(
    Code.AUTOTUNING,
    "Kernels are chosen by timing, and the choice changed the result.",
    "The runs are repeated with the choice fixed, and compared with runs in which it is free.",
    "Set `torch.backends.cudnn.benchmark = False`, or give the Triton kernel a single configuration.",
    suspects=suspects,
    investigate=investigate,
    area=Area.OPS,
)
