"""`gpu-repro fix`, on output folders that hold real patches."""

import shutil
import subprocess
import sys

import pytest

import reports
from gpu_repro.model.report import PatchReport, Shard
from gpu_repro.patch.build import make_patch
from gpu_repro.patch.changes import Seed, SetArgument
from gpu_repro.probe.protocol.settings import Site
from gpu_repro.report.output_folder import checked_project, claim, write_report
from helpers import Project
from patches import write_files

FILES = {
    "exp/train.py": b"# coding: latin-1\r\nimport random  # caf\xe9 \r\nprint(random.Random().random())",
    "lib/my data.py": b"import random\n\nrng = random.Random()\n",
}
FIXED = {name: data.replace(b"Random()", b"Random(7)") for name, data in FILES.items()}
DIFF = make_patch([SetArgument(Site(name, 3), "Random", "", Seed(7)) for name in FILES], FILES.get).diff


def store(project, out=".gpu-repro", patch=PatchReport(DIFF, 2), **changes):  # noqa: B008
    write_files(project.root, FILES)
    with claim(project.root / out, project.root):
        report = reports.report(cases=(reports.case(patch=patch, number=changes.pop("number", 1)),), **changes)
        write_report(report, project.root / out)


def files_in(root):
    return {name: (root / name).read_bytes() for name in FILES}


def git(project, *words):
    subprocess.run(["git", *words], cwd=project.root, check=True, capture_output=True)


@pytest.mark.parametrize("in_git", [False, True])
def test_it_patches_the_project_from_the_folder_of_the_check(project, in_git):
    store(project, "exp/.gpu-repro")
    if in_git:
        git(project, "init")
        git(project, "config", "apply.whitespace", "error")
        project.write(".gitattributes", "* text eol=lf\n")
    (project.root / "exp/train.py").chmod(0o555)
    before = set(project.root.rglob("*"))
    done = Project(project.root / "exp").cli("fix")
    assert (done.exit_code, done.stdout, done.stderr) == (0, "Changed train.py\nChanged ../lib/my data.py\n", "")
    assert files_in(project.root) == FIXED and set(project.root.rglob("*")) == before
    assert (project.root / "exp/train.py").stat().st_mode & 0o777 == 0o555
    assert subprocess.check_output([sys.executable, project.root / "exp/train.py"]).startswith(b"0.3238")

    again = Project(project.root / "exp").cli("fix")
    assert again.exit_code == 2 and "already applied" in again.stderr and files_in(project.root) == FIXED


def test_a_check_notes_its_project_wherever_it_is_started(project):
    project.write("exp/train.py", "raise SystemExit(1)")
    project.write("exp/gpu-repro.yml", "script: train.py")
    outside = Project(project.root.parent / "outside")
    assert checked_project(outside.cli("check", project.root / "exp/gpu-repro.yml").out) == project.root / "exp"


def test_results_from_elsewhere_apply_to_the_current_repository(project):
    store(project)
    other = Project(project.root.parent / "other")
    write_files(other.root, FILES)
    git(other, "init")
    shutil.copytree(project.root / ".gpu-repro", other.root / "downloaded")
    assert Project(other.root / "lib").cli("fix", "../downloaded").exit_code == 0
    assert files_in(other.root) == FIXED and files_in(project.root) == FILES


def test_merged_shards_keep_the_patch(project):
    store(project, "one", None, shard=Shard(1, 2, 2, "plan"))
    store(project, "two", shard=Shard(2, 2, 2, "plan"), number=2)
    assert project.cli("report", "one", "two", "--out", "all").exit_code == 0
    assert project.cli("fix", "all").exit_code == 0 and files_in(project.root) == FIXED


def test_lines_that_have_only_moved_are_still_patched(project):
    data = b"".join(b"x%d = f()\n" % number for number in range(20))
    store(project, patch=PatchReport(make_patch([SetArgument(Site("a.py", 9), "f", "", "1")], lambda _: data).diff, 2))
    (project.root / "a.py").write_bytes(b"import new\n" + data)
    assert project.cli("fix").exit_code == 0
    assert (project.root / "a.py").read_bytes() == b"import new\n" + data.replace(b"x8 = f()", b"x8 = f(1)")


def test_it_says_what_was_not_confirmed(project):
    store(project, patch=PatchReport(DIFF, 0, caveat="The runs still differ at step 3"))
    done = project.cli("fix")
    assert done.exit_code == 0 and "not confirmed" in done.stderr and "still differ at step 3." in done.stderr

    store(project)
    path = project.root / ".gpu-repro/fix.patch"
    path.write_bytes(path.read_bytes().replace(b"(7)", b"(8)"))
    done = project.cli("fix")
    assert done.exit_code == 0 and "edited after the check" in done.stderr


def assert_refuses(project, reason, *words, **options):
    def contents():
        return {path: path.read_bytes() for path in project.root.parent.rglob("*") if path.is_file()}

    before = contents()
    done = project.cli("fix", *words, **options)
    assert (done.exit_code, done.stdout) == (2, "") and reason in done.stderr, done.stderr
    assert contents() == before


def test_if_one_file_has_changed_none_is_patched(project):
    store(project)
    project.write("lib/my data.py", "import random\n\nrng = random.SystemRandom()\n")
    assert_refuses(project, "those lines of lib/my data.py have changed")
    (project.root / "lib/my data.py").unlink()
    assert_refuses(project, "lib/my data.py, which is not in")


def test_a_link_is_followed_only_inside_the_project(project):
    store(project)
    (project.root / "lib").rename(project.root.parent / "lib")
    (project.root / "lib").symlink_to("../lib")
    assert_refuses(project, "outside the project")
    (project.root.parent / "lib").rename(project.root / "real")
    (project.root / "lib").unlink()
    (project.root / "lib").symlink_to("real")
    assert project.cli("fix").exit_code == 0 and files_in(project.root) == FIXED


@pytest.mark.parametrize(
    ("patch", "reason"),
    [
        (None, "made no patch"),
        (PatchReport(DIFF, 2, redacted=True), "have a secret"),
        (PatchReport(DIFF[:-30], 2), "damaged"),
        (PatchReport("--- a/lib/my data.py\t\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n", 2), "damaged"),
        (PatchReport(DIFF.replace("/lib/", "/../lib/"), 2), "outside the project"),
    ],
)
def test_it_refuses_without_a_patch_that_it_can_use(project, patch, reason):
    store(project, patch=patch)
    write_files(project.root.parent, FILES)
    assert_refuses(project, reason)


def test_it_says_what_is_missing(project):
    assert_refuses(project, "Run `gpu-repro check` first")
    store(project)
    assert_refuses(project, "name the folder", ".gpu-repro/fix.patch")
    assert_refuses(project, "needs git", env={"PATH": str(project.root)})
    (project.root / ".gpu-repro/fix.patch").unlink()
    assert_refuses(project, "Cannot read")
