import subprocess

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
    assert checked.stdout.startswith("PASS  A printed result differs between runs")
    logs = [log.read_text().splitlines() for log in checked.out.glob("runs/*/*/log.txt")]
    quoted = {line.partition(": ")[2] for line in finding["evidence"]}
    assert len(quoted) == 2 and quoted < {lines[-1] for lines in logs}

    excused = project.check(SCRIPT, "\n".join(["script: train.py", *finding["fix"]["lines"]]))
    assert excused.findings() == [] and excused.stdout.startswith("PASS  Reproducible as written")
    assert "10 backward passes (the whole script)" in excused.stdout
    assert "Also compared: 3 evaluation calls, 1 metric." in excused.stdout
    assert "Not compared: Test accuracy in the log (ignored by the spec: it is no result)." in excused.stdout
    assert "Not compared: 1 timing (train_runtime)." in excused.stdout


def test_a_change_that_moves_only_a_printed_result_is_listed_against_the_base(project):
    project.write("train.py", "print('accuracy 0.5')\nopen('results.json', 'w').write('{\"f1\": 1}')")
    project.write("gpu-repro.yml", "script: train.py")
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm base"):
        subprocess.run(["git", *command.split()], cwd=project.root, check=True)
    project.write("train.py", (project.root / "train.py").read_text().replace("0.5", "0.6"))
    assert project.cli("check", "--against", "HEAD").case["base"]["uncounted"] == "accuracy in the log"
