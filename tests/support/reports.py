"""Reports made by hand, for the tests of what happens after a check."""

from dataclasses import replace

from gpu_repro.model.enums import Agreement, Mode, RunOutcome, Severity, Verdict
from gpu_repro.model.finding import Finding, Fix, Language, Problem
from gpu_repro.model.report import (
    BaseReport,
    CaseReport,
    Cost,
    Curves,
    GpuSample,
    LossCurve,
    MetricChange,
    MetricReport,
    ModeReport,
    NotCompared,
    OpTime,
    PatchReport,
    Recipe,
    Report,
    RunReport,
    SeedReport,
    SeedSpread,
    Speed,
    SwitchCost,
    Telemetry,
)
from gpu_repro.probe.protocol.settings import LibraryFrame, Seeding, StepUnit

COST = Cost(1.2, 1.1, 1.3)
LEAN_LINES = (
    "torch.use_deterministic_algorithms(True)",
    "torch.utils.deterministic.fill_uninitialized_memory = False",
)
LEAN_DIFF = """\
--- a/train.py
+++ b/train.py
@@ -5,6 +5,9 @@
 import numpy as np
 import torch
 from transformers import AutoModelForSequenceClassification
+
+torch.use_deterministic_algorithms(True)
+torch.utils.deterministic.fill_uninitialized_memory = False
 \n\
 parser = argparse.ArgumentParser()
 parser.add_argument("--seed", type=int, default=1)
"""


def patch(text="x = 1", **changes):
    """A confirmed patch that adds `text` to a file of that name."""
    line = text.replace("\n", "\r")
    diff = f"--- a/{line}\n+++ b/{line}\n@@ -1,1 +1,2 @@\n import os\n+{line}\n"
    return replace(PatchReport(diff, 2), **changes)


def finding(text="The op differs on equal inputs.", severity="warning", **changes):
    """A finding with a confirmed fix, and `text` in every field that can hold a user's text."""
    fix = Fix(text, (text,), 2, Language.PYTHON)
    made = Finding("nondeterministic-op", Severity(severity), text, "train.py", 4, text, text, text, (text,), fix)
    return replace(made, **changes)


def case(name="default", verdict="pass", text="Some words.", **changes):
    """A case with two modes, two findings and a problem."""
    metrics = {text: MetricReport(0.1, 0.7, 0.01, 10)}
    made = CaseReport(
        name,
        Verdict(verdict),
        text,
        steps_compared=10,
        step_unit=StepUnit.OPTIMIZER,
        environment={"device": text, "torch": text, text: text},
        modes={
            "as-written": ModeReport(Agreement.DIVERGED, 1, text, text, metrics, 10.0, None, {text: text}),
            "deterministic": ModeReport(Agreement.BITWISE, None, None, None, metrics, 12.0, COST),
        },
        findings=(finding(text), finding(text, file=text, allowed=text)),
        problems=(Problem(text, text, text, Severity.WARNING),),
        runs=(RunReport("as-written", 1, text, RunOutcome.FINISHED, 10, 2.0, text),) * 4,
    )
    return replace(made, **changes)


def timed(step_ms, cost=None, agreement="bitwise", memory=2 << 30, **changes):
    """A mode with a step time, its throughput and GPU telemetry."""
    speed = Speed(90, 1000 / step_ms, step_ms / 1.03, step_ms * 1.03, 32_000 / step_ms, memory, 4.2)
    telemetry = Telemetry(412.0, 700.0, 1980.0, (), 0.99, 0.61, 0.2)
    return replace(
        ModeReport(Agreement(agreement), step_ms=step_ms, cost=cost, speed=speed, telemetry=telemetry), **changes
    )


def recipe(text="torch.use_deterministic_algorithms(True)", **changes):
    return replace(
        Recipe("lean", 2, {text: True}, {text: text}, False, (text,), (f"export {text}",), (text,)), **changes
    )


def full_case(text="Some words.", precision="float32", **changes):
    """Every field is filled, and each that can hold a user's text holds `text`."""
    made = case(text, text=text)
    telemetry = Telemetry(412.0, 700.0, 1980.0, (text,), 0.99, 0.61, 0.2, text)
    modes = {
        "as-written": replace(made.modes["as-written"], speed=timed(10.0).speed, telemetry=telemetry),
        "deterministic": made.modes["deterministic"],
        "lean": timed(10.1, inconclusive=text),
    }
    frame = LibraryFrame(text, text, 7, text)
    filled = {
        "modes": modes,
        "findings": (*made.findings, finding(text, severity="note", file=None, fix=Fix(text), library=frame)),
        "patch": patch(text, cost=COST, caveat=text),
        "evaluations_compared": 4,
        "metrics_compared": 1,
        "files_compared": (text,),
        "not_compared": (NotCompared(text, "a timing"), *(NotCompared(f"{text}{n}", text) for n in range(4))),
        "values": {text: precision},
        "precision": precision,
        "recipe": recipe(text),
        "replacements": (text,),
        "switches": (SwitchCost(text, text, COST), SwitchCost(text, text, None, text)),
        "over_seeds": SeedReport(
            text, True, None, {text: SeedSpread((0.6, 0.7, 0.8), 0.7, 0.1, 0.5, 0.9, 0.1, 0.2, 0.1, 17)}
        ),
        "suggested_tolerance": {text: 0.3},
        "curves": Curves((5, 10), (LossCurve(text, 1, 2, (0.9, 0.5)),), {text: (0.001, 0.1)}),
        "op_times": (OpTime(text, {text: 1.5}),),
        "gpu_samples": (GpuSample(0.0, text, 400.0, 1980.0), GpuSample(0.5, text, 410.0, 1965.0)),
        "base": BaseReport(
            text, text, Agreement.DIVERGED, 1, text, text, {text: MetricChange(1, 2, 0.5, True)}, COST, text, text
        ),
    }
    return replace(made, **{**filled, **changes})


def report(verdict="pass", **changes):
    cases = (case(verdict=verdict),)
    made = Report(
        1, "0.1.0", "training", Verdict(verdict), "A summary.", "gpu-repro check", "a" * 40, Mode.DETERMINISTIC
    )
    return replace(made, **{"seeds": (1,), "repeats": 2, "cases": cases, **changes})


def full_report(text="Some words.", cases=1):
    listed = tuple(full_case(text, precision) for precision in ("float32", "bfloat16")[:cases])
    return report(name=text, summary=text, command=text, tool_version=text, cases=listed)


def gpu_report():
    """A check of a BERT fine-tuning on a GPU, with every field of its case filled. The figures are made up."""
    case = CaseReport(
        name="precision=bf16",
        verdict=Verdict.PASS,
        summary="Reproducible in deterministic mode. As written, runs diverge at step 1.",
        steps_compared=200,
        step_unit=StepUnit.OPTIMIZER,
        stopped_early=True,
        environment={"python": "3.12.4", "torch": "2.13.0", "cuda": "13.0", "cudnn": "9.20", "device": "NVIDIA H200"},
        modes=_gpu_modes(),
        findings=_gpu_findings(),
        problems=(
            Problem(
                "One timing run ended early, so the cost rests on fewer steps.",
                "The whole log is runs/case-1/019-lean-seed-1-timing/log.txt in the output folder.",
                "step 180: loss 0.2214\nTerminated",
                Severity.WARNING,
            ),
        ),
        runs=tuple(
            RunReport(mode, 1, f"run {repeat}", RunOutcome.STOPPED, 200, 21.0 + repeat, f"runs/case-1/{mode}-{repeat}")
            for mode in Mode
            for repeat in (1, 2)
        ),
        evaluations_compared=16,
        metrics_compared=5,
        saves_compared=2,
        files_compared=("{out}/model.safetensors",),
        not_compared=(
            NotCompared("train_runtime in trainer_state.json", "a timing"),
            NotCompared("epoch_times in results.json", "a timing"),
            NotCompared("queue_depth in results.json", "ignored by the spec: it depends on the loader's speed"),
        ),
        values={"precision": "bf16"},
        precision="bfloat16",
        recipe=Recipe(
            Mode.LEAN,
            confirmed_by=2,
            flags={"strict": True, "fill_uninitialized_memory": False},
            variables={"CUBLAS_WORKSPACE_CONFIG": ":4096:8"},
            replacements=True,
            allowed_ops=("aten::histc",),
            exports=("export CUBLAS_WORKSPACE_CONFIG=:4096:8",),
            lines=LEAN_LINES,
        ),
        replacements=("aten::cumsum",),
        switches=(
            SwitchCost("fill_uninitialized_memory", "lean", Cost(1.71, 1.69, 1.73)),
            SwitchCost("cudnn.deterministic", "as written", None, "step times vary too much"),
        ),
        op_times=(
            OpTime("aten::fill_", {"as-written": 0.21, "deterministic": 9.8}),
            OpTime("aten::embedding_dense_backward", {"as-written": 0.34, "deterministic": 0.52}),
        ),
        gpu_samples=tuple(
            GpuSample(second, mode, 380.0 + 7 * (second % 5), 1980.0 - 15 * (second % 2))
            for second, mode in enumerate([*Mode] * 4)
        ),
        base=BaseReport(
            "main",
            "4707285c9219" + "0" * 28,
            Agreement.DIVERGED,
            first_step=12,
            first_difference="the loss",
            metrics={"eval_f1": MetricChange(0.714, 0.763, 0.025, True), "loss": MetricChange(0.22, 0.21, 0.03, False)},
            cost=Cost(1.02, 1.01, 1.03),
            untested="the change to requirements.txt",
            uncounted="train_runtime",
        ),
        number=1,
        over_seeds=SeedReport(
            Mode.DETERMINISTIC,
            moves_weights=True,
            moves_data_order=False,
            metrics={
                "loss": SeedSpread((0.2, 0.21, 0.22), 0.21, 0.01, 0.1852, 0.2348, 0.002, 0.023, 0.01, 17),
                "eval_f1": SeedSpread((0.752, 0.763, 0.774), 0.763, 0.011, 0.7357, 0.7903, 0.009, 0.025, 0.01, 20),
            },
        ),
        suggested_tolerance={"eval_f1": 0.04, "loss": 0.008},
        curves=_gpu_curves(),
        patch=PatchReport(LEAN_DIFF, 2, Cost(1.01, 1.0, 1.02), "Export CUBLAS_WORKSPACE_CONFIG=:4096:8 as well."),
    )
    return report(
        name="bert",
        tool_version="1.1.0",
        summary=case.summary,
        command="gpu-repro check --against main --switches",
        seeding=Seeding.SCRIPT,
        seeds=(1, 2, 3),
        cases=(case,),
    )


def _gpu_modes():
    gaps = {"loss": 0.004, "eval_f1": 0.019, "eval_loss": 0.006, "eval_recall": 0.02, "eval_acc": 0.01, "epoch": 0.0}
    differing = {name: MetricReport(gap, 0.7, 0.01, 200) for name, gap in gaps.items()}
    equal = {name: MetricReport(0.0, 0.7, 0.01, 200) for name in gaps}
    throttled = Telemetry(398.0, 700.0, 1965.0, ("power cap",), 0.97, None, None, "SM activity needs admin rights")
    return {
        "as-written": timed(
            16.3,
            agreement="diverged",
            first_step=1,
            first_difference="the gradient of bert.embeddings.token_type_embeddings.weight",
            not_tolerated="eval_f1 differs by 0.019, and its tolerance is 0.01",
            metrics=differing,
            flags={"strict": False, "fill_uninitialized_memory": False},
        ),
        "deterministic": timed(
            28.2,
            Cost(1.73, 1.72, 1.74),
            metrics=equal,
            flags={"strict": True, "fill_uninitialized_memory": True},
            telemetry=throttled,
        ),
        "lean": timed(16.4, Cost(1.01, 1.0, 1.02), metrics=equal, flags={"strict": True}),
    }


def _gpu_findings():
    return (
        Finding(
            "nondeterministic-op",
            Severity.WARNING,
            "aten::embedding_dense_backward gives different results on equal inputs",
            "train.py",
            41,
            "loss = model(**batch).loss",
            "aten::embedding_dense_backward",
            "bert.embeddings.token_type_embeddings",
            ("It ran twice on equal inputs at step 1, and 212 of 1,536 values differed.",),
            Fix("Put this at the top of the script:", LEAN_LINES, 2, Language.PYTHON, in_patch=True),
            library=LibraryFrame(
                "transformers", "transformers/models/bert/modeling_bert.py", 180, "BertEmbeddings.forward"
            ),
        ),
        Finding(
            "no-deterministic-kernel",
            Severity.WARNING,
            "strict mode refuses aten::cumsum",
            "model.py",
            17,
            "positions = mask.cumsum(-1)",
            fix=Fix("Add this to the spec:", ("replacements: true",), 2, Language.YAML),
        ),
        Finding(
            "no-deterministic-kernel",
            Severity.NOTE,
            "strict mode refuses aten::histc",
            "train.py",
            58,
            "log(torch.histc(logits))",
            allowed="it is only logged",
        ),
        Finding(
            "low-sm-activity",
            Severity.NOTE,
            "the GPU waits for data",
            evidence=("A step spends 34% of its time in the DataLoader.",),
            fix=Fix("Use more loader workers, or a larger batch."),
        ),
    )


def _gpu_curves():
    steps = tuple(range(10, 201, 10))
    losses = tuple(round(0.2 + 8 / (step + 6), 4) for step in steps)
    gaps = tuple(round(4e-3 * (step / 200) ** 4, 10) for step in steps)
    return Curves(
        steps,
        tuple(LossCurve(mode, 1, 2, losses) for mode in Mode),
        {"as-written": gaps, "deterministic": (0.0,) * len(steps), "lean": (0.0,) * len(steps)},
    )
