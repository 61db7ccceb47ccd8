"""`--verbose` and `--keep`."""

from faults import TOGETHER, processes_under, spec_of


def test_verbose_says_what_is_started_and_why_without_a_secret(project):
    project.write("train.py", "print('x=1')")
    project.write("gpu-repro.yml", spec_of({"command": "cd . && python train.py hunter2"}, secrets=["TOKEN"]))
    verbose, quiet = (project.cli("check", *words, env={"TOKEN": "hunter2"}) for words in (["--verbose"], []))
    assert "python train.py ***" in verbose.stderr and "hunter2" not in verbose.stderr
    assert "one run at a time, because the command is no Python" in verbose.stderr
    assert (verbose.exit_code, "train.py" in quiet.stderr) == (0, False)


def test_keep_leaves_each_runs_files_and_no_process_even_after_the_next_check(project, tmp_path):
    (temp := tmp_path / "temp").mkdir()
    project.write(
        "train.py", "import os\nopen('made.txt', 'w').write('kept')\nos.system('setsid sleep 60 &')\nprint('x=1')"
    )
    project.write("gpu-repro.yml", spec_of(TOGETHER))
    kept = project.cli("check", "--keep", env={"TMPDIR": str(temp)})
    folders = [run["folder"] for run in kept.case["runs"]]
    assert project.cli("check", env={"TMPDIR": str(temp)}).exit_code == 0
    (scratch,) = temp.iterdir()
    assert f"{scratch}/runs" in kept.stderr and processes_under(temp) == []
    assert [next((scratch / folder).glob("p/*/made.txt")).read_text() for folder in folders] == ["kept"] * 4
