"""Which report.html a new check may delete."""

from gpu_repro.report import output_folder
from helpers import ROOT

OUR_PAGE = (ROOT / "tests" / "golden" / "pass" / "report.html").read_text()


def is_deleted(page, folder):
    (folder / "report.html").write_text(page)
    with output_folder.claim(folder):
        return not (folder / "report.html").exists()


def test_our_page_is_known_by_its_generator_whatever_its_policy(tmp_path):
    page = OUR_PAGE.replace("default-src 'none'", "default-src 'self'")
    assert page != OUR_PAGE
    assert is_deleted(page, tmp_path)


def test_the_page_of_another_generator_stays(tmp_path):
    assert not is_deleted('<!doctype html><meta name="generator" content="pytest-html">', tmp_path)
