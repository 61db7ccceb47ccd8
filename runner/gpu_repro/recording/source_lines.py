"""Say in which cell of a notebook a finding lies."""

from dataclasses import replace

from gpu_repro.model.finding import Finding
from gpu_repro.notebook.cells import Notebook


def in_cell(finding: Finding, notebook: Notebook | None) -> Finding:
    """Its line becomes the line of the notebook's file, which is what links and annotations need."""
    for cell in notebook.cells if notebook and finding.file == notebook.file else ():
        if 0 <= (index := (finding.line or 0) - cell.start) < len(cell.lines):
            place = f"This is line {index + 1} of cell {cell.number}, counting text cells too."
            source = cell.lines[index].strip()[:200]
            return replace(finding, line=cell.file_lines[index], source=source, evidence=(place, *finding.evidence))
    return finding
