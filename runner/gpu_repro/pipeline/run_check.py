"""A whole check: prepare the project and the back end, judge each case by real runs, and build the report."""

import contextlib
import logging
import tempfile
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_repro.checks.interface import CaseContext
from gpu_repro.errors import UserError
from gpu_repro.execute.backends import default_backend, open_backend
from gpu_repro.execute.backends.interface import Backend, Needs, Target
from gpu_repro.execute.base_commit import prepare_base
from gpu_repro.execute.base_environment import changed_packages
from gpu_repro.execute.executor import DISK_FULL, LiveExecutor, SharedState
from gpu_repro.execute.run_context import RunContext
from gpu_repro.execute.secrets import Redactor
from gpu_repro.execute.setup_command import prepare
from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.execute.workspace.scratch import scratch_folder
from gpu_repro.gpu.pool import spread
from gpu_repro.gpu.selection import choose_gpus, gpu_groups_for, needs_gpu
from gpu_repro.model.finding import Problem
from gpu_repro.model.report import Report, Shard
from gpu_repro.pipeline.judge_case import judge_case
from gpu_repro.pipeline.verdicts import Verdicts
from gpu_repro.plan.request import Request
from gpu_repro.plan.runs import Case, cases_of
from gpu_repro.report.build import build_report
from gpu_repro.report.output_folder import write_packages
from gpu_repro.spec.model import Spec
from gpu_repro.util.git import git
from gpu_repro.util.progress import Progress
from gpu_repro.util.redaction import keep_secret

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """What the command line says about a check, beyond the spec."""

    out: Path
    gpus: str | None
    command: str  # how to repeat this check
    backend: str | None = None
    against: str | None = None  # a git ref
    shard: Shard | None = None
    keep: bool = False  # leave the runs' copies of the project
    overlap: bool = True


def run_check(spec: Spec, options: Options, store: Callable[[Report], None] = lambda report: None) -> Report:
    """Check the spec's cases. Whatever ends a check early, the verdicts so far are reported.

    `store` gets the report so far when a case has its verdict, and is still to be explained.
    """
    redactor = Redactor(spec.secrets)
    keep_secret(redactor)
    request = Request(
        spec=spec,
        command=options.command,
        commit=git(spec.workdir, "rev-parse", "HEAD"),
        needs_gpu=needs_gpu(spec, options.gpus),
        matrix_size=len(spec.cases),
        shard=options.shard,
    )
    problems: list[Problem] = []
    progress = Progress()
    verdicts = Verdicts(request, progress, lambda report: store(redactor.everywhere(report)))
    try:
        _check_cases(request, options, progress, verdicts)
    except UserError as error:
        problems.append(Problem(error.cause, error.advice))
    except OSError as error:
        log.info("the check could not go on", exc_info=True)
        problems.append(_system_problem(error, options.out))
    except KeyboardInterrupt:
        if not verdicts.are_complete:
            problems.append(Problem("The check was interrupted.", "The logs of its runs so far are under runs/."))
    except Exception:
        progress.say("error: this is a bug in gpu-repro")
        problems.append(Problem("The check broke down.", "Please report this as a bug.", traceback.format_exc()))
    finally:
        progress.close()
    return redactor.everywhere(build_report(request, verdicts.cases(), problems))


def _check_cases(request: Request, options: Options, progress: Progress, verdicts: Verdicts) -> None:
    spec = request.spec
    cases = [case for case in cases_of(spec) if case.number in request.case_numbers]
    with scratch_folder(options.keep) as scratch, contextlib.ExitStack() as closing:
        if options.keep:
            closing.callback(progress.say, f"kept each run's copy of the project and its files under {scratch}/runs")
        workspace = Workspace(spec, scratch, options.out.resolve(), options.keep)
        log.info("the project is %s, with %d files to copy for each run", workspace.root, len(workspace.files()))
        backend, targets = _prepare_targets(request, cases, options, workspace, closing)

        head = RunContext(request, workspace, targets[0], options.out)
        checkout = None
        if options.against is not None:
            base, checkout = prepare_base(options.against, head, progress, backend, cases, targets)
            request = replace(request, base=base)
        prepare(head, progress)
        shared = SharedState(progress, options.overlap)

        def check_group(indices: list[int], gpus: tuple[str, ...] | None) -> None:
            """Cases that must agree run on the same GPUs, one after the other."""
            judged: list[CaseContext] = []
            for index in indices:
                case, target = cases[index], targets[index]
                target = replace(target, gpus=gpus) if target.gpus else target
                context, base = RunContext(request.for_case(case), workspace, target, options.out), None
                if checkout is not None:
                    context = _with_changed_packages(context, checkout.targets[index])
                    base = checkout.context_for(context, checkout.targets[index])
                judged.append(_check_case(case, context, base, shared, verdicts, judged))

        groups: dict[int, list[int]] = {}
        group_of = spec.groups
        for index, case in enumerate(cases):
            groups.setdefault(group_of[case.number - 1], []).append(index)
        spread(list(groups.values()), gpu_groups_for(spec, options.gpus), check_group, shared.stop)


def _prepare_targets(
    request: Request, cases: Sequence[Case], options: Options, workspace: Workspace, closing: contextlib.ExitStack
) -> tuple[Backend, list[Target]]:
    """Open the back end, with a target for each case. All images are ready first, so none is built while we time."""
    spec = replace(request.spec, environments=tuple(request.spec.environments[case.number - 1] for case in cases))
    name, gpus = options.backend or default_backend(spec), choose_gpus(spec, options.gpus)
    log.info("back end: %s; GPUs: %s", name, "all" if gpus is None else ", ".join(gpus) or "none")
    backend = open_backend(name, Needs(spec, workspace, gpus, request.needs_gpu, options.out))
    closing.callback(backend.close)
    return backend, backend.targets(spec.environments)


def _with_changed_packages(context: RunContext, at_base: Target) -> RunContext:
    assert context.request.base is not None
    base = replace(context.request.base, packages=changed_packages(at_base, context.target))
    return replace(context, request=replace(context.request, base=base))


def _check_case(
    case: Case,
    context: RunContext,
    base: RunContext | None,
    shared: SharedState,
    verdicts: Verdicts,
    alike: Sequence[CaseContext],
) -> CaseContext:
    if context.target.packages:
        write_packages(context.target.packages, context.out / "runs" / f"case-{case.number}")
    with contextlib.closing(LiveExecutor(context, shared, base)) as executor:
        judged = CaseContext(context.request, case, context.target.machine, executor, alike)
        verdicts.add(judge_case(judged, verdicts.add_early))
    return judged


def _system_problem(error: OSError, out: Path) -> Problem:
    if error.errno not in DISK_FULL:
        return Problem(f"The check could not go on: {error}.", "Check that TMPDIR and --out can be written to.")
    return Problem(
        f"The disk is full ({error.strerror}), so the check could not go on.",
        f"Runs work under {tempfile.tempdir or 'TMPDIR'} and are stored in {out}. Free some space there, "
        "or point TMPDIR or --out at a larger disk.",
    )
