"""The steps of action.yml and comment/action.yml."""

import contextlib
import hashlib
import os
import re
import shlex
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from gpu_repro.cli.main import main as run_command
from gpu_repro.errors import UserError
from gpu_repro.execute.backends import CONTAINER
from gpu_repro.github import base_commit, workflow_commands
from gpu_repro.github.comment import post_comment, source_url, withdraw_verdict
from gpu_repro.github.event import pushed_commit
from gpu_repro.github.inputs import Inputs
from gpu_repro.github.job_container import trusting_checkout
from gpu_repro.model.enums import Mode, Verdict
from gpu_repro.model.report import Report
from gpu_repro.report import output_folder
from gpu_repro.report.build import unchecked
from gpu_repro.report.json_file import read_report
from gpu_repro.report.merge_shards import merge
from gpu_repro.report.pull_request import PullRequest
from gpu_repro.report.render.markdown import render_markdown
from gpu_repro.util.text import one_line

SUMMARY_BYTES = 1_000_000  # GitHub drops a summary above 1 MiB
MAX_RELAYED = 20  # a fork decides how many reports it uploads
CHOSE_LOCAL = (
    "This job is in a container and cannot start others, so the check uses the local back end: the `python` on PATH, "
    "with the packages that it has. The spec's `environment` is not built. Set `backend: local` to hide this notice."
)


def main() -> int:
    """Run the step that the first argument names, and return its exit code."""
    steps = {"start": _start, "fetch": _fetch, "check": _check, "publish": _publish, "relay": _relay}
    step, inputs = steps[sys.argv[1]], Inputs(os.environ)
    try:
        with trusting_checkout(inputs.folders()) if step in (_fetch, _check) else contextlib.nullcontext():
            return step(inputs)
    except UserError as error:
        workflow_commands.annotate("error", str(error))
        return Verdict.ERROR.exit_code


def _start(inputs: Inputs) -> int:
    """Take the last verdict out of the comment. A failure is left for `publish` to warn of, which will meet it too."""
    if inputs.switch("comment"):
        try:
            print(one_line(withdraw_verdict(inputs.name(), inputs.env)))
        except UserError as error:
            print(one_line(f"The comment stays as it is for now: {error.cause}"))
    return 0


def _fetch(inputs: Inputs) -> int:
    """Fetch the base commit, if the check needs it. A failure is only a warning."""
    if (base := inputs.base()) and (inputs.switch("against") or inputs.has_paths()):
        try:
            base_commit.fetch(base.commit, inputs.folders()[0], inputs.env)
        except UserError as error:
            workflow_commands.annotate(
                "warning", f"The base commit was not fetched, so nothing is compared with it.\n{error}"
            )
    return 0


def _check(inputs: Inputs) -> int:
    """Run the check, or merge its shards. The step always succeeds: `publish` acts on the verdict in the report."""
    try:
        inputs.validate()
        words = _merge_arguments(inputs.text("merge")) if inputs.text("merge") else inputs.arguments()
    except UserError as error:
        _write_unchecked(inputs, error)
        return 0
    if inputs.backend == CONTAINER:  # a runner that is a container shares this folder with its engine, and not /tmp
        tempfile.tempdir = inputs.env.get("RUNNER_TEMP")
    elif not inputs.text("backend") and not inputs.text("merge"):
        workflow_commands.annotate("notice", CHOSE_LOCAL)
    run_command([*words, "--out", str(inputs.out)])
    return 0


def _report_folders(results: Path) -> list[Path]:
    """Return the downloaded folders that hold a report.

    One artifact is unpacked into `results` itself, and several into a folder each.
    """
    return [path.parent for path in (*results.glob("report.json"), *sorted(results.glob("*/report.json")))]


def _merge_arguments(results: str) -> list[str]:
    """Return the arguments of the command that merges the downloaded shards."""
    if not (folders := _report_folders(Path(results).absolute())):
        raise UserError("No shard left a report to merge.", "See the shards' jobs, and leave their `upload` on.")
    return ["report", *map(str, folders)]


def _write_unchecked(inputs: Inputs, error: UserError) -> Report:
    """Write and return a report which says that `error` kept the check from running."""
    report = unchecked(error, inputs.name(), shlex.join(["gpu-repro", *inputs.arguments()]))
    report = replace(report, shard=None if inputs.text("merge") else inputs.shard())
    with contextlib.suppress(OSError, UserError):  # a full disk must not keep the comment from being replaced
        inputs.out.mkdir(parents=True, exist_ok=True)
        output_folder.write_report(report, inputs.out)
    return report


def _publish(inputs: Inputs) -> int:
    """Publish the report as job summary, outputs, annotations and comment, and remove leftover containers."""
    env, out = inputs.env, inputs.out
    try:
        report = read_report(out)
    except UserError:
        report = _write_unchecked(inputs, UserError("The check ended without a report.", "See the log of the job."))
    summary = render_markdown(report, source_url(report, env), SUMMARY_BYTES, PullRequest(pushed_commit(env)))
    workflow_commands.append(env, "GITHUB_STEP_SUMMARY", summary)
    outputs = _step_outputs(report, inputs)
    workflow_commands.append(env, "GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))
    if inputs.backend == CONTAINER and not inputs.text("merge"):
        from gpu_repro.execute.backends.container.engine import Engine

        with contextlib.suppress(UserError):  # without an engine there is nothing to remove
            for folder in (out, *output_folder.spec_folders(out)):
                Engine(folder).remove_containers()
    if not report.shard:  # the job that merges the shards reports for them all
        workflow_commands.annotate_report(report)
        if inputs.switch("comment"):
            _comment(report, inputs)
    return report.verdict.exit_code if inputs.switch("fail") else 0


def _step_outputs(report: Report, inputs: Inputs) -> dict[str, str]:
    """Return the Action's outputs, and the name of the artifact for the step that uploads it."""
    cases = (case for part in report.parts for case in part.cases)
    modes = (case.modes[Mode.DETERMINISTIC] for case in cases if Mode.DETERMINISTIC in case.modes)
    costs = [mode.cost.ratio for mode in modes if mode.cost]
    artifact = artifact_name(report.name)
    if report.shard:
        artifact += f"-shard-{report.shard.index}-of-{report.shard.count}"
    return {
        "verdict": report.verdict,
        "cost": f"{max(costs):.2f}" if costs else "",
        "report": str(inputs.out / "report.json"),
        "artifact": artifact if inputs.switch("upload") else "",
    }


def _comment(report: Report, inputs: Inputs) -> None:
    """Post the report on the pull request. A failure is only a warning."""
    try:
        print(one_line(post_comment(report, inputs.env)))
    except Exception as error:  # whatever the server answered, the verdict stands
        workflow_commands.annotate(
            "warning", f"The comment was not posted. The report is in the job's summary.\n{error}"
        )


def artifact_name(name: str) -> str:
    """Turn a spec's name into a valid artifact name. A hash keeps it unique if characters had to be replaced."""
    safe = re.sub(r"[^A-Za-z0-9_.-]", "-", name)[:60]
    if safe == name:
        return f"gpu-repro-{name}"
    return f"gpu-repro-{safe}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


def _relay(inputs: Inputs) -> int:
    """Post the reports that a fork's pull request uploaded, one comment for each spec, with its shards merged."""
    if not inputs.text("out"):
        raise UserError("The input `results` is missing.", "Give it the `path` of actions/download-artifact.")
    folders = _report_folders(inputs.out)[:MAX_RELAYED]
    if not folders:
        workflow_commands.annotate("warning", f"There is no report in {inputs.out}, so no comment was changed.")
    by_name: dict[str, list[tuple[str, Report]]] = {}
    errors = []
    for folder in folders:
        try:
            report = read_report(folder)
            by_name.setdefault(report.name, []).append((folder.name, report))
        except UserError as error:
            errors.append(error)
    for found in by_name.values():
        whole = next((report for _, report in found if not report.shard), None)
        try:
            print(one_line(post_comment(whole or merge(found), inputs.env)))
        except UserError as error:
            errors.append(error)
    for failure in errors:
        workflow_commands.annotate("error", str(failure))
    return Verdict.ERROR.exit_code if errors else 0
