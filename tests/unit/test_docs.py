import re
import runpy

import pytest

from gpu_repro import __version__
from gpu_repro.model.codes import CODES
from helpers import ROOT


def test_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]():
        assert path.read_text() == text, f"{path.name} is stale: run `make docs`"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_explain_prints_the_text_of_the_findings_page(project):
    explained = project.cli("explain", "hash-order")
    assert CODES["hash-order"].remedy in " ".join(explained.stdout.split())
    assert "Did you mean 'hash-order'?" in project.cli("explain", "hashorder").stderr


def test_every_workflow_that_we_hand_out_follows_the_tag_that_a_release_of_this_version_moves():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/workflows/*.yml")]
    tags = {tag for file in files for tag in re.findall(r"OWNER/gpu-repro[\w/]*[@:](v\d+)", file.read_text())}
    assert tags == {f"v{__version__.partition('.')[0]}"}
