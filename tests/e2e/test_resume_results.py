"""The files, metrics and saves of a resumed run, against those of the unbroken one."""

import pytest

from resuming import OWN_STATE, SMALL, SMALL_SPEC, SPEC, losses

NUMPY_RESULTS = (
    OWN_STATE.replace("import os", "import json, numpy, os").replace("log=[]", "log=[], total=0")
    + """
    state["total"] += model.weight.sum().item()
numpy.save("mean.npy", numpy.full(4, state["total"] if "array" in os.environ["WRITES"] else 0))
print("score", state["total"] if "score" in os.environ["WRITES"] else 0.5)
json.dump({"train_loss": state["total"]}, open("all_results.json", "w"))
"""
)
DECLARED = SPEC + "outputs: [mean.npy, best.pt]\nmetrics: {score: {pattern: 'score (\\S+)'}}\n"


@pytest.mark.parametrize(
    ("writes", "more", "lost", "words"),
    [
        ("array score", "", {"weights": "error", None: "warning"}, "differs in the file mean.npy"),
        pytest.param("score", "", {None: "warning"}, "its last score is", marks=pytest.mark.slow),
        pytest.param("score", "tolerance: {score: 100}", {}, "within its tolerance", marks=pytest.mark.slow),
        pytest.param("", "", {}, "train_loss in all_results.json", marks=pytest.mark.slow),
    ],
)
def test_declared_outputs_and_metrics_are_compared_after_resuming(project, writes, more, lost, words):
    checked = project.check(NUMPY_RESULTS, DECLARED + more, {"WRITES": writes})
    assert {state: severity for state, (severity, _) in losses(checked).items()} == lost, checked.stdout
    assert checked.exit_code == ("weights" in lost) and words in " ".join(checked.stdout.split()), checked.stdout
    assert checked.case["resume"]["agreement"] == ("diverged" if lost else "bitwise")


def test_undeclared_files_and_printed_results_that_differ_after_resuming_are_listed(project):
    early = 'fresh = not state["epoch"]\nfresh and open("settings.txt", "w").close()\nfor epoch in'
    script = NUMPY_RESULTS.replace("for epoch in", early) + 'fresh and open("late.txt", "w").close()'
    checked = project.check(script, SPEC, {"WRITES": "array score"})
    listed = {item["what"] for item in checked.case["not_compared"]}
    assert listed >= {"mean.npy", "score in the log", "late.txt"} and "settings.txt" not in listed, checked.stdout


def test_an_output_with_the_name_of_a_checkpoint_in_another_folder_is_compared(project):
    script = NUMPY_RESULTS.replace('numpy.save("mean.npy"', 'os.mkdir("means"), numpy.save("means/best.npy"')
    spec = SPEC + "outputs: [means/best.npy, best.npy]"
    checked = project.check(script.replace('"best.pt"', '"best.npy"'), spec, {"WRITES": "array"})
    assert checked.exit_code == 1 and "differs in the file means/best.npy" in " ".join(checked.stdout.split())
    assert "best.npy" not in {item["what"] for item in checked.case["not_compared"]}


def test_a_file_that_is_saved_under_a_temporary_name_is_compared_after_resuming(project):
    last = 'torch.save(state["average"], name := os.urandom(4).hex()), os.rename(name, "average.pt")\n'
    script = OWN_STATE.replace("(model.state_dict(), state,", '(model.state_dict(), state | {"average": 0},') + last
    checked = project.check(script, SPEC, {"FORGET": "average"})
    assert checked.exit_code == 1 and list(losses(checked)) == ["weights"], checked.stdout


def test_every_other_value_and_a_file_that_only_the_unbroken_run_saves_are_listed(project):
    last = 'torch.save({"first": first, "twice": 2 * first}, "log.pt")\nfirst == 1 and torch.save(0, "once.pt")\n'
    checked = project.check(SMALL + last, SMALL_SPEC)
    listed = {item["what"] for item in checked.case["not_compared"]}
    assert (checked.exit_code, listed) == (0, {"first in log.pt", "twice in log.pt", "once.pt"})


def test_a_save_of_the_step_at_which_we_stop_is_listed(project):
    script = SMALL.replace("    model(torch", '    torch.save(model.bias, "early.pt")\n    model(torch')
    checked = project.check(script, SMALL_SPEC.replace("'}", "', checkpoint: '{out}/step-*'}") + "steps: 9")
    listed = {item["what"]: item["why"] for item in checked.case["not_compared"]}
    assert checked.exit_code == 0 and "step 9 was saved as we stopped" in listed["early.pt"], checked.stdout


@pytest.mark.slow
def test_what_differs_once_the_lost_state_is_put_back_is_listed_too(project):
    script = SMALL.replace("torch.set_rng_state(rng)", "pass") + 'torch.save({"first": first}, "log.pt")\n'
    checked = project.check(script, SMALL_SPEC)
    assert list(losses(checked)) == ["generator"]
    assert [item["what"] for item in checked.case["not_compared"]] == ["first in log.pt"]
