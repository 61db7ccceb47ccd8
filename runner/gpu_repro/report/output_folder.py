"""Claim the output folder, and write a report's files into it. We delete only what an earlier check wrote there."""

import contextlib
import fcntl
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.execute.workspace.project_copy import RESULTS_MARKER
from gpu_repro.model.report import Report
from gpu_repro.recording.manifest import STORED_FILE
from gpu_repro.report import patch_file, recipe_file
from gpu_repro.report.combine_specs import SPECS_FOLDER
from gpu_repro.report.json_file import to_json
from gpu_repro.report.render.html.page import render_html
from gpu_repro.report.render.junit import render_junit
from gpu_repro.report.render.markdown import render_markdown
from gpu_repro.report.sections.recipe import has_recipe_file
from gpu_repro.util.text import printable

RENDERINGS: dict[str, Callable[[Report], str]] = {
    "report.md": render_markdown,
    "report.html": render_html,
    "junit.xml": render_junit,
}
REPORTS = ("report.json", "report.md")
# The page of version 1.0.0 names no generator, so we know it by its Content-Security-Policy.
VERSION_1_0_0_PAGE = b"""content="default-src 'none'; style-src 'unsafe-inline'">"""
# Other tools use these names too. A file is ours if its signature is near its start. A file of theirs stays, and ours
# is then not written.
SIGNATURES = {
    "report.html": re.compile(b'<meta name="generator" content="gpu-repro">|' + re.escape(VERSION_1_0_0_PAGE)),
    "junit.xml": re.compile(b'<testsuites name="gpu-repro" '),
    recipe_file.FILE: re.compile(rb'"confirmed_on": \['),
    patch_file.FILE: patch_file.SIGNATURE,
}
RUN_FOLDER = re.compile(r"setup(-base)?|case-\d+(/\d{3,}-[a-z0-9-]+)?")
PACKAGES = "packages.txt"


def is_ours(folder: Path) -> bool:
    """Whether a check has written to this folder."""
    return (folder / RESULTS_MARKER).is_file()


def spec_folders(folder: Path) -> list[Path]:
    """List the output folders that a check of several specs made in this one."""
    return [path for path in sorted(folder.glob(f"{SPECS_FOLDER}/*")) if is_ours(path) and not path.is_symlink()]


def checked_project(folder: Path) -> Path | None:
    """Return the project that was checked, unless the folder has since been moved, copied or downloaded."""
    try:
        written_to, _, project = os.fsdecode((folder / RESULTS_MARKER).read_bytes()).partition("\0")
    except OSError:
        return None
    return Path(project) if written_to == os.path.realpath(folder) and os.path.isdir(project) else None


@contextlib.contextmanager
def claim(folder: Path, project: Path | None = None) -> Iterator[None]:
    """Lock the folder for one check during the block, clear it of the last one's results, and note the project."""
    taken = [name for name in (*REPORTS, "runs") if (folder / name).exists()]
    if taken and not is_ours(folder):
        raise UserError(f"{folder} already has a '{taken[0]}' that we did not write.", "Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):
            (folder / ".gitignore").write_text("*\n")
        marker = (folder / RESULTS_MARKER).open("ab", buffering=0)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}.", "Choose another --out.") from None
    with marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another check is writing to {folder}.", "Wait, or choose another --out.") from None
        _clear(folder)
        marker.truncate(0)
        if project:
            with contextlib.suppress(OSError):  # a full disk is reported when the results are written
                marker.write(os.fsencode(f"{os.path.realpath(folder)}\0{project}"))
        yield


def _clear(folder: Path) -> None:
    """Delete the reports and the run folders of an earlier check, and no other file."""
    for name in (*REPORTS, *SIGNATURES):
        if not _belongs_to_another_tool(folder / name):
            (folder / name).unlink(missing_ok=True)
    for path in sorted((folder / "runs").rglob("*"), reverse=True):
        run_folder = path if path.is_dir() else path.parent
        if not RUN_FOLDER.fullmatch(str(run_folder.relative_to(folder / "runs"))):
            continue
        if path.is_dir():
            with contextlib.suppress(OSError):
                path.rmdir()
        elif STORED_FILE.fullmatch(path.name) or path.name == PACKAGES:
            path.unlink()
    for inner in spec_folders(folder):
        _clear(inner)
        (inner / RESULTS_MARKER).unlink()
        with contextlib.suppress(OSError):
            (inner / "runs").rmdir()
        if os.listdir(inner) in ([], [".gitignore"]):
            (inner / ".gitignore").unlink(missing_ok=True)
            inner.rmdir()
        with contextlib.suppress(OSError):
            inner.parent.rmdir()


def _belongs_to_another_tool(path: Path) -> bool:
    """Whether a file with one of the shared names exists, and lacks our signature."""
    if path.name not in SIGNATURES or not path.exists():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(1024)
    except OSError:
        return True
    if not start:  # a full disk may have left ours empty
        return False
    return not SIGNATURES[path.name].search(start)


def write_packages(packages: Mapping[str, str], folder: Path) -> None:
    """List the packages of a case's image, in the form of a requirements file."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / PACKAGES).write_text("".join(f"{name}=={packages[name]}\n" for name in sorted(packages)))


def write_report(report: Report, folder: Path) -> None:
    """Write report.json, the recipe and the patch if there are any, and every rendering."""
    _write(folder / "report.json", to_json(report))
    recipe = recipe_file.recipe_text(report) if has_recipe_file(report) else None
    patch = patch_file.written_patch(report)
    for name, content in ((recipe_file.FILE, recipe), (patch_file.FILE, patch.data if patch else None)):
        if content:
            _write(folder / name, content)
        elif not _belongs_to_another_tool(folder / name):  # the report so far may have had one
            (folder / name).unlink(missing_ok=True)
    write_renderings(report, folder)


def write_spec_reports(report: Report, folder: Path, source: Path) -> None:
    """Give each of several specs its own output folder again. `source` is the folder that the report came from."""
    for spec in report.specs:
        if spec.report:
            with claim(folder / spec.folder, checked_project(source / spec.folder)):
                write_report(spec.report, folder / spec.folder)


def write_renderings(report: Report, folder: Path) -> None:
    """Write the report as Markdown, HTML and JUnit XML."""
    for name, render in RENDERINGS.items():
        _write(folder / name, render(report))


def _write(path: Path, content: str | bytes) -> None:
    """Write a file, unless another tool's has its name."""
    if _belongs_to_another_tool(path):
        warning = f"warning: {path} is not ours, so it stays. Choose another --out to get ours."
        print(printable(warning), file=sys.stderr)
        return
    try:
        path.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}.", "Free some space, or choose another --out."
        ) from None
