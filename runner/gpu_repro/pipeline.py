"""The one loop that drives the stages of a check."""

import contextlib
import tempfile
import threading
import time
import traceback
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_repro.checks.against import with_base
from gpu_repro.checks.compared_runs import Examination
from gpu_repro.checks.environment import old_driver_in_log, pin_problems
from gpu_repro.errors import UserError
from gpu_repro.execute.active_run import RunContext
from gpu_repro.execute.backends.target import LOCAL, Target, choose_backend, for_each_case, local_venue
from gpu_repro.execute.base_commit import Base, prepare_base
from gpu_repro.execute.executor import DISK_FULL, LiveExecutor, prepare
from gpu_repro.execute.secrets import Redactor
from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.execute.workspace.scratch import scratch_folder
from gpu_repro.gpu.devices import gpus_named
from gpu_repro.gpu.monitor import Monitor
from gpu_repro.gpu.pool import spread
from gpu_repro.gpu.selection import choose_gpus, gpu_groups_for, needs_gpu
from gpu_repro.model.finding import Problem
from gpu_repro.model.report import CaseReport, Report
from gpu_repro.plan.runs import Case, cases_of
from gpu_repro.report.build import case_report, whole_report
from gpu_repro.report.json_file import map_text
from gpu_repro.report.output_folder import write_packages
from gpu_repro.spec.model import Spec
from gpu_repro.util.progress import Progress


@dataclass(frozen=True)
class Options:
    out: Path
    gpus: str | None
    command: str  # how to repeat this check
    backend: str | None = None
    against: str | None = None  # a git ref
    cases: tuple[int, ...] | None = None  # the numbers of those to check; None for all


@dataclass(frozen=True)
class _Shared:
    """By all cases of a check."""

    spec: Spec
    options: Options
    workspace: Workspace
    base: Base | None
    progress: Progress
    stop: threading.Event
    started: float


def check(spec: Spec, options: Options) -> Report:
    """Whatever ends a check early, the cases done so far are reported."""
    done: dict[int, CaseReport] = {}
    problems: list[Problem] = []
    chosen = [case for case in cases_of(spec) if options.cases is None or case.number in options.cases]
    progress = Progress()
    try:
        with scratch_folder() as scratch, contextlib.ExitStack() as closing:
            workspace = Workspace(spec, scratch, options.out.resolve())
            wanted = replace(spec, environments=tuple(spec.environments[case.number - 1] for case in chosen))
            targets = _venues(wanted, options, workspace, closing)
            context = RunContext(spec, workspace, targets[0].backend, targets[0].gpus, options.out)
            base = None if options.against is None else prepare_base(options.against, context, progress)
            prepare(context, progress)
            shared = _Shared(spec, options, workspace, base, progress, threading.Event(), time.time())

            def check_case(job: tuple[Case, Target], lane: tuple[str, ...] | None) -> None:
                case, target = job
                done[case.number] = _check_case(shared, case, replace(target, gpus=lane) if target.gpus else target)

            spread(list(zip(chosen, targets, strict=True)), gpu_groups_for(spec, options.gpus), check_case, shared.stop)
    except UserError as error:
        problems.append(Problem(error.cause, error.advice))
    except OSError as error:
        problems.append(_system_problem(error, options.out))
    except KeyboardInterrupt:
        problems.append(Problem("The check was interrupted.", "The logs of its runs so far are under runs/."))
    except Exception:
        progress.say("error: this is a bug in gpu-repro")
        problems.append(Problem("The check broke down.", "Please report this as a bug.", traceback.format_exc()))
    finally:
        progress.close()
    report = whole_report(spec, options.command, len(chosen), [done[number] for number in sorted(done)], problems)
    return map_text(report, Redactor(spec.secrets).text)


def _system_problem(error: OSError, out: Path) -> Problem:
    if error.errno not in DISK_FULL:
        return Problem(f"The check could not go on: {error}.", "Check that TMPDIR and --out can be written to.")
    return Problem(
        f"The disk is full ({error.strerror}), so the check could not go on.",
        f"Runs work under {tempfile.tempdir or 'TMPDIR'} and are stored in {out}. Free some space there, "
        "or point TMPDIR or --out at a larger disk.",
    )


def _venues(spec: Spec, options: Options, workspace: Workspace, closing: contextlib.ExitStack) -> list[Target]:
    """One for each case. All images are ready before the first run, so that none is built while we time."""
    gpus, required = choose_gpus(spec, options.gpus), needs_gpu(spec, options.gpus)
    if choose_backend(spec, options.backend) == LOCAL:
        return for_each_case(spec, lambda environment: local_venue(environment, workspace, gpus, required))
    from gpu_repro.execute.backends.container.backend import Containers
    from gpu_repro.execute.backends.container.engine import Engine

    engine = Engine(options.out)
    engine.sweep()
    closing.callback(engine.close)
    return for_each_case(spec, Containers(engine, spec, workspace, gpus, required).target)


def _check_case(shared: _Shared, case: Case, target: Target) -> CaseReport:
    spec, options, workspace = shared.spec, shared.options, shared.workspace
    if target.packages:
        write_packages(target.packages, options.out / "runs" / f"case-{case.number}")
    data = workspace.data_state()
    monitor = Monitor(gpus_named(target.gpus))
    context = RunContext(spec, workspace, target.backend, target.gpus, options.out)
    with contextlib.closing(LiveExecutor(context, monitor, shared.progress, shared.stop, shared.started)) as runner:
        examination = Examination(spec, case, runner.run)
        evidence = examination.evidence(bool(monitor.uuids), monitor.log)
        base, change = shared.base, None
        if base is not None:
            runner.base = replace(
                context, workspace=base.workspace or workspace, changed=base.changed, recent=base.recent
            )
            evidence, change = with_base(spec, evidence, base, examination.execute)
    evidence = replace(evidence, every_run=tuple(examination.every_run))
    problems = [
        *(_data_changed(path) for path, state in workspace.data_state().items() if state != data[path]),
        *pin_problems(spec.environments[case.number - 1].pins, evidence.every_run),
        *target.problems,
    ]
    if not target.facts:
        problems += old_driver_in_log(options.out / evidence.every_run[0].folder / "log.txt")
    evidence = replace(evidence, problems=(*evidence.problems, *problems))
    done = case_report(spec, evidence, needs_gpu(spec, options.gpus), workspace.root)
    return replace(done, base=change, environment={**done.environment, **target.facts})


def _data_changed(path: Path) -> Problem:
    return Problem(
        f"The shared data at {path} changed during the check, so the runs did not start alike.",
        "Create or download it in `setup`, or take it out of `data` so that each run has its own copy.",
    )
