"""`gpu-repro fix`: apply the last check's fix.patch to the project."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from gpu_repro.cli.arguments import DEFAULT_OUT
from gpu_repro.errors import UserError
from gpu_repro.execute.workspace.project_copy import project_around
from gpu_repro.model.report import Report
from gpu_repro.patch.apply import apply_patch
from gpu_repro.report import output_folder
from gpu_repro.report.case_order import case_list
from gpu_repro.report.json_file import read_report
from gpu_repro.report.patch_file import FILE, SIGNATURE, SharedPatch, patches_in
from gpu_repro.util.text import one_line, sentence

SUMMARY = "Apply the last check's fix.patch to the project."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        type=Path,
        nargs="?",
        default=DEFAULT_OUT,
        metavar="DIR",
        help=f"the output folder of a check (default: {DEFAULT_OUT})",
    )


def run(args: argparse.Namespace) -> int:
    folder: Path = args.folder
    if not os.path.exists(folder / "report.json"):
        raise UserError(f"{folder} holds no results.", "Run `gpu-repro check` first, or name the folder of its --out.")
    report = read_report(folder)
    if report.specs:
        _apply_for_each_spec(report, folder)
    else:
        _apply(report, folder)
    return 0


def _apply(report: Report, folder: Path) -> None:
    patches = patches_in(report)
    diff = _read_patch(folder, patches)
    project = output_folder.checked_project(folder) or project_around(Path.cwd())
    for path in apply_patch(diff, project):
        print(one_line(f"Changed {os.path.relpath(path)}"))
    for warning in _warnings(next((patch for patch in patches if patch.data == diff), None)):
        print(one_line(f"warning: {warning}"), file=sys.stderr)


def _apply_for_each_spec(report: Report, folder: Path) -> None:
    """Apply each different patch of several specs. One that does not apply is a warning, unless none does."""
    tried = set()
    failures = []
    for spec in report.specs:
        if not (spec.report and (patches := patches_in(spec.report))):
            continue
        # Specs that share a file with a fault get the same patch.
        if (key := (patches[0].diff, output_folder.checked_project(folder / spec.folder))) not in tried:
            tried.add(key)
            try:
                _apply(spec.report, folder / spec.folder)
            except UserError as error:
                failures.append(UserError(f"{spec.path}: {error.cause}", error.advice))
    if not tried:
        raise _no_patch(folder)
    last = failures.pop() if len(failures) == len(tried) else None
    for failure in failures:
        print(one_line(f"warning: Not patched: {failure}"), file=sys.stderr)
    if last:
        raise last


def _no_patch(folder: Path) -> UserError:
    return UserError("The last check made no patch.", f"If it found a fault, {folder / 'report.md'} has the advice.")


def _read_patch(folder: Path, patches: list[SharedPatch]) -> bytes:
    path = folder / FILE
    if not patches:
        raise _no_patch(folder)
    if all(patch.is_redacted for patch in patches):
        raise UserError(
            f"There is no {FILE}, because the lines that it would hold have a secret in them.",
            f"Make the change by hand, as {folder / 'report.md'} shows it.",
        )
    try:
        diff = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", "Run the check again.") from None
    if not SIGNATURE.search(diff):
        raise UserError(f"{path} is not the patch that the check made.", "Remove it, and run the check again.")
    return diff


def _warnings(patch: SharedPatch | None) -> Iterator[str]:
    """Say what the check did not confirm about the applied patch. It is None if it is not one of the report's."""
    if patch is None:
        yield f"{FILE} was edited after the check, so it is not confirmed. Run the check again."
        return
    if others := sorted(set(patch.by_case) - set(patch.confirmed)):
        where = f" for {case_list(others)}" if patch.confirmed else ""
        yield f"This patch is not confirmed{where}: it is not enough alone."
    yield from map(sentence, patch.caveats)
