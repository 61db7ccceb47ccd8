"""The steps of action.yml and comment/action.yml. Their inputs arrive as GPU_REPRO_* variables."""

import contextlib
import hashlib
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpu_repro import cli, output
from gpu_repro.assemble import unchecked
from gpu_repro.errors import UserError, suggest
from gpu_repro.github import workflow
from gpu_repro.github.comment import post_comment, source_url
from gpu_repro.modes import DETERMINISTIC
from gpu_repro.report.markdown import render_markdown
from gpu_repro.report.model import ERROR, EXIT_CODES, PASS, Report
from gpu_repro.report.serial import read_report
from gpu_repro.report.text import one_line
from gpu_repro.spec.load import name_in
from gpu_repro.venue import BACKENDS, CONTAINER

SUMMARY_BYTES = 1_000_000  # GitHub drops a summary above 1 MiB
MAX_RELAYED = 20  # a fork decides how many reports it uploads


def main() -> int:
    try:
        return {"check": _check, "publish": _publish, "relay": _relay}[sys.argv[1]](os.environ)
    except UserError as error:
        workflow.annotate("error", str(error))
        return EXIT_CODES[ERROR]


def _input(env: Mapping[str, str], name: str) -> str:
    return env.get(f"GPU_REPRO_{name.upper()}", "").strip()


def _switch(env: Mapping[str, str], name: str) -> bool:
    value = _input(env, name).lower() or "true"
    if value not in ("true", "false"):
        workflow.annotate("warning", f"The input `{name}` must be true or false, not {value!r}. Taken as true.")
    return value != "false"


def _arguments(env: Mapping[str, str]) -> list[str]:
    """An input that is empty, as an unset variable leaves it, means the default."""
    spec = _input(env, "spec")
    words = [] if spec in ("", "gpu-repro.yml") else [f"./{spec}" if spec.startswith("-") else spec]
    return ["check", *words, f"--backend={_backend(env)}", f"--gpus={_input(env, 'gpus') or 'all'}"]


def _backend(env: Mapping[str, str]) -> str:
    return _input(env, "backend").lower() or CONTAINER


def _check(env: Mapping[str, str]) -> int:
    """The verdict is in the report, and `publish` acts on it."""
    if _backend(env) not in BACKENDS:
        cause = f"The input `backend` cannot be {_backend(env)!r}."
        _write_unchecked(env, UserError(cause, suggest(_backend(env), BACKENDS)))
        return 0
    if _backend(env) == CONTAINER:  # a runner that is a container shares this folder with its engine, and not /tmp
        tempfile.tempdir = env.get("RUNNER_TEMP")
    cli.main([*_arguments(env), "--out", _input(env, "out")])
    return 0


def _write_unchecked(env: Mapping[str, str], error: UserError) -> Report:
    spec, out = _input(env, "spec"), Path(_input(env, "out"))
    name = name_in(Path(spec) if spec not in ("", "gpu-repro.yml") else None)
    report = unchecked(error, name, shlex.join(["gpu-repro", *_arguments(env)]))
    with contextlib.suppress(OSError, UserError):  # a full disk must not keep the comment from being replaced
        out.mkdir(parents=True, exist_ok=True)
        output.write_report(report, out)
    return report


def _publish(env: Mapping[str, str]) -> int:
    out = Path(_input(env, "out"))
    try:
        report = read_report(out)
    except UserError:
        report = _write_unchecked(env, UserError("The check ended without a report.", "See the log of the job."))
    workflow.append(env, "GITHUB_STEP_SUMMARY", render_markdown(report, source_url(report, env), SUMMARY_BYTES))
    costs = [cost.ratio for case in report.cases if (mode := case.modes.get(DETERMINISTIC)) and (cost := mode.cost)]
    outputs = {
        "verdict": report.verdict,
        "cost": f"{max(costs):.2f}" if costs else "",
        "report": str(out / "report.json"),
        "artifact": artifact_name(report.name) if _switch(env, "upload") else "",
    }
    workflow.append(env, "GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))
    workflow.annotate_report(report)
    if _backend(env) == CONTAINER:
        from gpu_repro.container.engine import Engine

        with contextlib.suppress(UserError):  # without an engine there is nothing to remove
            Engine(out).sweep()
    if _switch(env, "comment"):
        try:
            print(one_line(post_comment(report, env)))
        except Exception as error:  # whatever the server answered, the verdict stands
            workflow.annotate("warning", f"The comment was not posted. The report is in the job's summary.\n{error}")
    return EXIT_CODES[report.verdict if _switch(env, "fail") else PASS]


def artifact_name(name: str) -> str:
    """Two specs must not get the same one."""
    safe = re.sub(r"[^A-Za-z0-9_.-]", "-", name)[:60]
    return f"gpu-repro-{safe}" + ("" if safe == name else f"-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}")


def _relay(env: Mapping[str, str]) -> int:
    if not _input(env, "out"):
        raise UserError("The input `results` is missing.", "Give it the `path` of actions/download-artifact.")
    results = Path(_input(env, "out"))
    # One artifact is unpacked into the folder itself, and several into a folder each.
    paths = [*results.glob("report.json"), *sorted(results.glob("*/report.json"))][:MAX_RELAYED]
    if not paths:
        workflow.annotate("warning", f"There is no report in {results}, so no comment was changed.")
    failed = False
    for path in paths:
        try:
            print(one_line(post_comment(read_report(path.parent), env)))
        except UserError as error:
            workflow.annotate("error", str(error))
            failed = True
    return EXIT_CODES[ERROR if failed else PASS]
