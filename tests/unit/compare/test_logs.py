from types import SimpleNamespace

import pytest

from gpu_repro.compare.logs import UNKNOWN_LABEL, UNPAIRED, compare_logs
from gpu_repro.compare.policy import Policy
from gpu_repro.model.report import NotCompared
from gpu_repro.spec.model import Ignored

BAR = "\r 50%|█████     | 5/10 [00:01<00:01, 4.20it/s, loss=0.3]"


@pytest.fixture
def compare(tmp_path):
    def compared(*logs, ignore=(), ranks=1):
        runs = [SimpleNamespace(path=tmp_path / str(number), trainers=range(ranks)) for number in range(len(logs))]
        for run, log in zip(runs, logs, strict=True):
            run.path.mkdir(exist_ok=True)
            (run.path / "log.txt").write_bytes(log.encode())
        return list(compare_logs(*runs, policy=Policy(ignore)))

    return compared


@pytest.mark.parametrize(
    ("line", "label"),
    [
        ("loss=#", "loss"),
        ("2026-01-01 10:00:00,123 - INFO - step 3 val loss # lr 0.1", "val loss"),
        ("Test accuracy: #%", "Test accuracy"),
        ("accuracy is #", "accuracy"),
        ("F1 (macro): #", "F1"),
        ("Acc@1 # Acc@5 99.0", "Acc@1"),
        ("top-1 error = #", "top-1 error"),
        ("{'eval_runtime': 1.5, 'eval_f1': #, 'epoch': 1.0}", "eval_f1"),
        ("{'loss': '#'}", "loss"),
        ('{"metrics/mAP50": #}', "metrics/mAP50"),
        ("{'ms_ssim': np.float64(#)}", "ms_ssim"),
        ("loss: tensor(#, grad_fn=<MeanBackward0>)", "loss"),
        ("|    ep_rew_mean     | #     |", "ep_rew_mean"),
        ("│     test_acc     │    #    │", "test_acc"),
        ("Eval num_timesteps=500, episode_reward=-# +/- 3.00", "episode_reward"),
        ("global_step=20, episodic_return=[#]", "episodic_return"),
        ("Mean reward over 10 episodes: #", "Mean reward over episodes"),
        ("Accuracy of the network on the 10000 test images: # %", "Accuracy of the network on the test images"),
        ("took 3s loss #", "loss"),
        ("HR@10: #", "HR@10"),
        ("F1 on the test set #", "F1 on the test set"),
        ("accuracy mean 0.8 std #", "accuracy mean"),
        ("accuracy 0.8, 95% CI [#, 0.9]", "accuracy"),
        ("reward: 21.0 ± #", "reward"),
        ("\x1b[32mloss\x1b[0m: \x1b[1m#\x1b[0m\r", "loss"),
        (BAR + "\r       \r{'loss': #}", "loss"),
        (BAR + "accuracy: #", "accuracy"),
        ("best epoch #: accuracy #", "accuracy"),
    ],
)
@pytest.mark.parametrize("values", [("0.5", "0.55"), ("0.12345", "0.12346"), ("94.0", "75.0")])
def test_a_printed_result_that_differs_is_found(compare, line, label, values):
    evidence = compare(*(f"start\n{line.replace('#', value)}\nend\n" for value in values))
    ((ours, theirs, _),) = (item for item in evidence if not isinstance(item, NotCompared))
    assert (ours.label, ours.value.lstrip("-"), theirs.value.lstrip("-")) == (label, *values)


@pytest.mark.parametrize(
    "line",
    [
        "10:00:# step 1 loss 0.5 #it/s eta #",
        "loss: 0.5 time: # pid #",
        "loss_time=#, score_time: #, eval_samples_per_second: #",
        "Time to compute the loss: #",
        "accuracy took #",
        "computing the loss: #s",
        "scores: # samples/s",
        "reward model loaded in #",
        "reward model: # MiB",
        "ERROR # worker restarted",
        "ERROR 10:#:00 retrying",
        "error: 2026-01-#",
        "<function loss at 0x7f#>",
        "|    fps             | #     |",
        "saved to /tmp/loss-#/model.pt",
        "\r 50%|█████     | 5/10 [00:01<00:01, 4.20it/s, loss=0.#]",
        "\rEpoch 0: 5it [00:01, 1.20s/it, loss=0.#]\rEpoch 0: 6it [00:01, 1.20s/it, loss=0.#]",
        "\rloss 0.#\rloss 0.1#",
        "5/10 ━━━━━━━━━━ 1s 5ms/step - loss: 0.#",
        "5/10 [====>.....] - ETA: 0s - loss: 0.#",
    ],
)
def test_timings_ids_and_progress_bars_are_no_evidence(compare, line):
    assert compare(*(f"{line.replace('#', value)}\n" for value in ("17", "42"))) == []


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("rank 0 loss 0.5\nrank 1 loss 0.7\n", "rank 1 loss 0.7\nrank 0 loss 0.5\n"),
        ("Thread-1 loss 0.5\nThread-2 loss 0.7\n", "Thread-1 loss 0.7\nThread-2 loss 0.5\n"),
        ("loss 0.5loss 0.7\n\nloss 0.2\nloss 0.3\n", "loss 0.5\nloss 0.7\nloss 0.2loss 0.3\n\n"),
        (
            "lossloss  0.51230.7123\n\nloss 0.2123\nloss 0.3123\n",
            "loss 0.5123\nloss 0.7123\nlossloss  0.21230.3123\n\n",
        ),
        ("loss 0.5\nloss 0.4\n", "loss 0.5\nloss 0.4\nloss 0.3\naccuracy 0.9\n"),
    ],
)
def test_another_order_and_a_longer_log_are_no_difference(compare, one, other):
    assert all(isinstance(item, NotCompared) for item in (*compare(one, other), *compare(other, one)))


def test_lines_that_ranks_mixed_up_are_no_evidence_and_their_whole_lines_are(compare):
    logs = "rank 0 loss rank 0.511 loss 0.72\n\nloss 01\n", "rank rank 1 loss 0.720 loss 0.51\n\n"
    assert [type(item) for item in compare(*logs, ranks=2)] == [NotCompared]
    stuck = "0 loss 0.911\n loss 0.86\n", "0 loss 0.861\n loss 0.91\n"
    time_after_label = "loss 0.6 loss 1798.5\n", "loss 0.6 loss 1799.7\n"
    for mixed_up in (stuck, time_after_label):
        assert [type(item) for item in compare(*mixed_up, ranks=2)] == [NotCompared]
    ((ours, theirs, _),) = compare(f"{logs[0]}rank 0 acc 0.3\n", f"{logs[1]}rank 0 acc 0.25\n", ranks=2)[1:]
    assert (ours.value, theirs.value) == ("0.3", "0.25")


@pytest.mark.parametrize(
    ("line", "label", "example"),
    [
        ("loss 0.5 time 0.2 avg 0.#", "avg", ""),
        ("loss 0.5 | 0.# | train 1.#s", "a number without a label", "; its line is like 'loss # | # | train #'"),
    ],
)
def test_another_number_on_a_results_line_is_only_listed(compare, line, label, example):
    logs = (f"{line.replace('#', value)}\n" for value in ("17", "42"))
    assert compare(*logs) == [NotCompared(f"{label} in the log", UNKNOWN_LABEL + example)]


@pytest.mark.parametrize(
    ("line", "what"),
    [
        ("Correct: #/100", "Correct in the log"),
        ("{'clusters': #}", "clusters in the log"),
        ("loss: 0.5\nloss -> 0.#", "loss in the log"),
    ],
)
def test_a_count_and_a_result_in_another_form_are_listed(compare, line, what):
    assert compare(*(line.replace("#", value) for value in ("17", "42"))) == [NotCompared(what, UNKNOWN_LABEL)]


def test_words_that_differ_are_listed_unless_they_are_in_paths_or_one_log_only_has_more(compare):
    assert compare("The best is 'forest'.", "The best is 'ridge'.") == [
        NotCompared("words in the log", "they differ, such as 'forest' and 'ridge'")
    ]
    assert compare("run lucky-dawn-3 in /tmp/tmpabc, 3 ms", "run calm-sun-4 in /tmp/tmpxyz, 1 s") == []
    assert compare("Downloading\ntrain done", "done train") == []


def test_whole_numbers_are_results_too(compare):
    ((ours, theirs, _),) = compare("10:00:41 reward 94\n", "10:00:43 reward 41\n")
    assert (ours.excerpt(), theirs.excerpt()) == ("10:00:41 reward 94", "10:00:43 reward 41")


def test_the_two_lines_are_of_one_step_and_hold_the_number(compare):
    padding = "x " * 200
    logs = [f"step 1 acc 0.1\nstep {n} acc 0.{n}\nstep 9 {padding}, acc 0.9{n} {padding}\n" for n in (3, 4)]
    ((ours, theirs, _),) = compare(*logs)
    assert "acc 0.93" in ours.excerpt() and "acc 0.94" in theirs.excerpt() and len(ours.excerpt()) < 200


def test_what_does_not_count_is_listed(compare, monkeypatch):
    by_the_clock = "step 3 loss 0.7\nstep 8 loss 0.2\n", "step 4 loss 0.6\nstep 9 loss 0.1\n"
    assert compare(*by_the_clock) == [NotCompared("loss in the log", UNPAIRED)]
    unknown = (f"time {n}.5 sparsity 0.{n} | 0.0{n}" for n in (1, 2))
    assert [item.what for item in compare(*unknown)] == ["sparsity in the log", "a number without a label in the log"]
    for name in ("sample_*", "sample_acc in the log", "the log"):
        assert compare("sample_acc=0.5", "sample_acc=0.6", ignore=(Ignored(name, "a preview"),)) == [
            NotCompared("sample_acc in the log", "ignored by the spec: a preview")
        ]
    monkeypatch.setattr("gpu_repro.compare.logs.MAX_BYTES", 20)
    assert [item.what for item in compare("loss 0.1\n" * 5, "loss 0.1\n" * 6)] == ["the start of the log"]
