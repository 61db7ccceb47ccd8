import re
import runpy

import pytest

from gpu_repro import __version__
from gpu_repro.checks.explanations import explanations
from helpers import ROOT

README = ROOT / "README.md"
DOCS = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [README, *DOCS]


def prose_of(page):
    """A page without its code blocks, in which `#` starts a comment and not a heading."""
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def links_in(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))


def anchors_in(page):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]():
        assert path.read_text() == text, f"{path.name} is stale: run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading_that_exist(page):
    broken = []
    for link in links_in(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_in(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(DOCS) - {ROOT / link for link in links_in(README)} == set()


def test_explain_prints_the_text_of_the_findings_page(project):
    explained = project.cli("explain", "hash-order")
    assert explanations()["hash-order"].remedy in " ".join(explained.stdout.split())
    assert "Did you mean 'hash-order'?" in project.cli("explain", "hashorder").stderr


def test_every_workflow_that_we_hand_out_follows_the_tag_that_a_release_of_this_version_moves():
    files = [*PAGES, *ROOT.glob("examples/workflows/*.yml")]
    tags = {tag for file in files for tag in re.findall(r"OWNER/gpu-repro[\w/]*[@:](v\d+)", file.read_text())}
    assert tags == {f"v{__version__.partition('.')[0]}"}
