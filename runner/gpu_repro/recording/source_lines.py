"""The lines of the user's code that a run mentions, kept so that findings can quote them without the project."""

import linecache
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_repro.model.finding import Finding
from gpu_repro.notebook.cells import Notebook
from gpu_repro.probe.protocol.settings import Site
from gpu_repro.util.text import shorten

MAX_LENGTH = 200


@dataclass(frozen=True)
class SourceLine:
    site: Site
    text: str
    # For a notebook, whose code runs under other line numbers than its file may have:
    cell: int | None = None
    line_in_cell: int | None = None
    line_in_file: int | None = None

    def attach_to(self, finding: Finding) -> Finding:
        """Quote this line in a finding. In a notebook, also name its cell and point at the line of the JSON file."""
        finding = replace(finding, source=shorten(self.text, MAX_LENGTH) or None)
        if self.cell is None:
            return finding
        place = f"This is line {self.line_in_cell} of cell {self.cell}, counting text cells too."
        return replace(finding, line=self.line_in_file, evidence=(place, *finding.evidence))


def read_source(root: Path, file: str) -> bytes | None:
    """Return the content of a file in the project at `root`, or None if it has no such file."""
    path = (root / file).resolve()
    return path.read_bytes() if path.is_relative_to(root.resolve()) and path.is_file() else None


def read_source_line(site: Site, root: Path, notebook: Notebook | None) -> SourceLine:
    """Look a line up in the project at `root`, or in the notebook that the run started from."""
    cells = notebook.cells if notebook and site.file == notebook.file else ()
    for cell in cells:
        index = site.line - cell.start
        if 0 <= index < len(cell.lines):
            return SourceLine(site, cell.lines[index].strip(), cell.number, index + 1, cell.file_lines[index])
    return SourceLine(site, linecache.getline(str(root / site.file), site.line).strip())
