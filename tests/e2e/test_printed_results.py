import subprocess
from dataclasses import replace

from gpu_repro.compare.other_files import OUTSIDE, compare_files
from gpu_repro.compare.policy import Policy
from gpu_repro.model.report import NotCompared
from gpu_repro.plan.runs import cases_of, runs_of
from helpers import TRAINING

SCRIPT = f"""
import json, os, time
{TRAINING}
with torch.no_grad():
    predictions = [model(torch.ones(2, 4)) for _ in range(3)]
print(time.ctime(), "loss", loss.item(), f"{{time.perf_counter() % 1:.6f}}it/s")
print("Test accuracy:", os.getpid() / 1000)
json.dump({{"f1": 0.5, "train_runtime": time.perf_counter()}}, open("results.json", "w"))
"""


def test_a_printed_result_that_differs_is_a_warning_until_the_entry_that_it_offers_excuses_it(project):
    checked = project.check(SCRIPT)
    (finding,) = checked.findings()
    assert (checked.exit_code, finding["code"], finding["severity"]) == (0, "output-differs", "warning")
    assert checked.stdout.startswith("PASS  An undeclared result differs between runs")
    logs = [log.read_text().splitlines() for log in checked.out.glob("runs/*/*/log.txt")]
    quoted = {line.partition(": ")[2] for line in finding["evidence"]}
    assert len(quoted) == 2 and quoted < {lines[-1] for lines in logs}

    excused = project.check(SCRIPT, "\n".join(["script: train.py", *finding["fix"]["lines"]]))
    assert excused.findings() == [] and excused.stdout.startswith("PASS  Reproducible as written")
    assert "10 backward passes (the whole script)" in excused.stdout
    assert "Also compared: 3 evaluation calls, 1 metric." in excused.stdout
    assert "Not compared: Test accuracy in the log (ignored by the spec: it is no result)." in excused.stdout
    assert "Not compared: 1 timing (train_runtime)." in excused.stdout


UNDECLARED = """
import os
open("results.json", "w").write('{"f1": 1}')
print("accuracy", SCORE)
open("test.csv", "w").write(f"id,prob\\n1,{SCORE}\\n")
open("train.log", "w").write(f"worker {os.getpid()}")
"""


def test_a_change_that_moves_only_undeclared_results_lists_them_against_the_base(project):
    project.write("train.py", UNDECLARED.replace("SCORE", "0.5"))
    project.write("gpu-repro.yml", "script: train.py")
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm base"):
        subprocess.run(["git", *command.split()], cwd=project.root, check=True)
    project.write("train.py", (project.root / "train.py").read_text().replace("0.5", "0.6"))
    assert project.cli("check", "--against", "HEAD").case["base"]["uncounted"] == "accuracy in the log, test.csv (prob)"


def test_undeclared_results_that_differ_between_cases_that_must_agree_are_listed(project):
    spec = "script: train.py\nenv: {WORKERS: '{workers}'}\nmatrix: {workers: [1, 2]}\nmust_agree: workers"
    second = project.check(UNDECLARED.replace("SCORE", "int(os.environ['WORKERS']) / 4"), spec).report["cases"][1]
    assert {item["what"] for item in second["not_compared"]} == {
        "train.log",
        "accuracy in the log, against workers=1",
        "test.csv (prob), against workers=1",
    }


def test_a_result_in_a_log_file_is_a_warning_and_its_time_stamps_are_not(project):
    script = """
        import logging, os
        open("results.json", "w").write('{"f1": 1}')
        logging.basicConfig(filename="train.log", level="INFO", format="%(asctime)s %(process)d %(message)s")
        logging.info("epoch 1 loss 0.5")
        logging.info("Test accuracy: %s", os.getpid() / 1000)
    """
    (finding,) = project.check(script).findings()
    assert "different numbers for Test accuracy in train.log," in finding["message"]
    excused = project.check(script, "\n".join(["script: train.py", *finding["fix"]["lines"]]))
    assert excused.findings() == [] and "Test accuracy in train.log (ignored by the spec" in excused.stdout


def test_a_file_that_is_written_outside_the_project_is_listed_unless_it_is_compared(project, tmp_path):
    writes = "".join(f"open('{tmp_path}/{name}', 'w').write('1')\n" for name in ("scores.txt", "named.txt", ".hidden"))
    project.write("train.py", f"losses = open('{tmp_path}/losses.csv', 'w'){TRAINING}{writes}losses.write('1')")
    spec = project.spec(f"script: train.py\noutputs: {tmp_path}/named.txt")
    with project.executor(spec) as executor:
        (recording,) = executor.execute(runs_of(spec, cases_of(spec)[0])[:1])
    listed = [NotCompared("losses.csv", OUTSIDE), NotCompared("scores.txt", OUTSIDE)]
    assert list(compare_files(recording, policy=Policy())) == listed
    first = replace(recording, outside_files=())
    assert list(compare_files(first, recording, policy=Policy())) == listed


FILES = f"""
import json, numpy, os, time
{TRAINING}
luck = os.getpid() / 7
torch.save(model.state_dict(), "model.pt")
numpy.save("same.npy", numpy.arange(4))
numpy.save("step_times.npy", numpy.full(4, luck))
open("train.log", "w").write(f"worker {{luck}}")
json.dump({{"lr": 0.1, "elapsed": luck}}, open("config.json", "w"))
print("sparsity", luck)
"""


def test_other_files_and_numbers_that_differ_are_listed(project):
    checked = project.check(FILES)
    listed = {item["what"] for item in checked.case["not_compared"]}
    assert listed == {"step_times.npy", "train.log", "elapsed in config.json", "sparsity in the log"}
    assert checked.findings() == [] and checked.stdout.startswith("PASS  Reproducible as written")
    assert not any("model.pt" in manifest.read_text() for manifest in checked.out.glob("runs/*/*/run.json"))


def test_a_written_result_that_differs_is_a_warning_until_it_is_declared_or_ignored(project):
    results = 'numpy.save("vectors.npy", numpy.full(4, luck))\nopen("test.csv", "w").write(f"id,prob\\n1,{luck}\\n")'
    script = UNDECLARED.replace("SCORE", "1") + f"import numpy\nluck = os.getpid() / 7\n{results}"
    checked = project.check(script)
    (finding,) = checked.findings()
    assert (checked.exit_code, finding["code"]) == (0, "output-differs")
    assert "test.csv (prob), vectors.npy" in finding["message"]
    assert checked.stdout.startswith("PASS  An undeclared result differs between runs")

    spec = "\n".join(["script: train.py", "budget: 0", *finding["fix"]["lines"]])
    assert "test.csv" not in project.check(script, spec).findings()[0]["message"]
    assert project.check(script, spec + "\noutputs: [vectors.npy]").exit_code == 1
