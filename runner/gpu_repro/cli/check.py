"""What each command does with its arguments. Each returns the exit code."""

import argparse
import contextlib
import json
import os
import shlex
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

from gpu_repro.cli.exec import become
from gpu_repro.cli.init.write_files import init_project
from gpu_repro.errors import UserError, suggest
from gpu_repro.execute.backends.target import for_each_case
from gpu_repro.execute.secrets import Redactor
from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.execute.workspace.scratch import scratch_folder
from gpu_repro.gpu.selection import choose_gpus, needs_gpu
from gpu_repro.model.codes import CODES
from gpu_repro.model.enums import Verdict
from gpu_repro.model.finding import Problem
from gpu_repro.pipeline import Options, check
from gpu_repro.plan import shards
from gpu_repro.plan.runs import cases_of, runs_of
from gpu_repro.report import output_folder
from gpu_repro.report.build import unchecked
from gpu_repro.report.json_file import read_report
from gpu_repro.report.merge_shards import as_shard, merge
from gpu_repro.report.render.terminal import print_report
from gpu_repro.spec.load import Overrides, load_spec, name_in
from gpu_repro.spec.model import Spec
from gpu_repro.util.progress import SteadyConsole
from gpu_repro.util.text import one_line, plural, printable

DEFAULT_OUT = Path(".gpu-repro")
EXTRA_RUNS = "Follow-up runs come on top, and on a GPU those of lean mode."


def _overrides(args: argparse.Namespace) -> Overrides:
    seeds = tuple(dict.fromkeys(seed for group in args.seeds for seed in group)) if args.seeds else None
    return Overrides(args.command, args.steps, seeds, args.repeats, tuple(args.data), args.switches)


def _load(args: argparse.Namespace) -> Spec:
    if args.spec is not None and args.spec.suffix == ".py":
        raise UserError(f"{args.spec} is a script, not a spec.", f"Try: gpu-repro check -- python {args.spec}")
    if args.spec is not None and args.spec.suffix == ".ipynb":
        raise UserError(f"{args.spec} is a notebook, not a spec.", f"Put `script: {args.spec}` in gpu-repro.yml.")
    return load_spec(args.spec, _overrides(args))


def run_check(args: argparse.Namespace) -> int:
    # --out means nothing on another machine.
    out, command = args.out or DEFAULT_OUT, shlex.join(["gpu-repro", *shards.without_option(args.words, "--out")])
    try:
        spec = _load(args)
        shard = args.shard and shards.planned(args.shard, spec, _overrides(args), args.against)
    except UserError as error:
        if args.out or output_folder.is_ours(out):  # an older pass must not stand in for this check
            with output_folder.claim(out):
                output_folder.write_report(
                    replace(unchecked(error, name_in(args.spec), command), shard=args.shard), out
                )
        raise
    cases = tuple(shards.case_numbers(shard)) if shard else None
    with output_folder.claim(out):
        report = check(spec, Options(out, args.gpus, command, args.backend, args.against, cases))
        report = as_shard(report, shard) if shard else report
        print(file=sys.stderr)
        try:
            output_folder.write_report(report, out)
        finally:
            print_report(report, SteadyConsole(highlight=False))
    print(printable(f"\nReport and logs: {out}"), file=sys.stderr)
    return report.verdict.exit_code


def run_report(args: argparse.Namespace) -> int:
    found, unread = [], []
    for folder in args.folders:
        try:
            found.append((str(folder), read_report(folder)))
        except UserError as error:
            unread.append(error)
    in_place = args.out and args.out.resolve() in [folder.resolve() for folder in args.folders]
    if not found:
        if args.out and not in_place and output_folder.is_ours(args.out):
            with output_folder.claim(args.out):  # an older pass must not stand in for this one
                pass
        raise unread[0]
    if in_place and (len(args.folders) > 1 or found[0][1].shard):
        raise UserError(f"{args.out} holds a shard, which the merged report would replace.", "Choose another --out.")
    report = merge(found, [Problem(error.cause, error.advice) for error in unread])
    if in_place:
        output_folder.write_renderings(report, args.out)
    elif args.out:
        with output_folder.claim(args.out):
            output_folder.write_report(report, args.out)
    print_report(report, SteadyConsole(highlight=False))
    return report.verdict.exit_code


def run_plan(args: argparse.Namespace) -> int:
    spec = _load(args)
    if args.shards:
        print(json.dumps(shards.job_matrix(spec, args.shards)))
        return 0
    cases = {case.name: (case, runs_of(spec, case)) for case in cases_of(spec)}
    count = sum(len(runs) for _, runs in cases.values())
    print(f"{one_line(spec.name)}: {plural(len(cases), 'case')}, {count} runs. {EXTRA_RUNS}")
    for name, (case, runs) in cases.items():
        print(f"\ncase {one_line(name)}")
        for run in runs:
            argv = spec.command.argv({**case.values, "seed": str(run.seed), "out": "{out}"})
            line = shlex.join(["python", *argv] if spec.is_script else argv)
            print(f"  {run.mode:13}  seed {run.seed}  {run.purpose}  {one_line(line)}")
    return 0


def run_exec(args: argparse.Namespace) -> int:
    if not args.command:
        raise UserError("There is no command to start.", "Try: gpu-repro exec -- python train.py")
    become(args.command, args.recipe, DEFAULT_OUT)


def run_comment(args: argparse.Namespace) -> int:
    from gpu_repro.github.comment import post_comment  # `requests` is slow to import

    print(printable(post_comment(read_report(args.folder), os.environ)))
    return 0


def run_image(args: argparse.Namespace) -> int:
    from gpu_repro.execute.backends.container.backend import Containers
    from gpu_repro.execute.backends.container.docker_run_line import has_tool, run_line
    from gpu_repro.execute.backends.container.engine import Engine, say

    spec, lines = load_spec(args.spec, Overrides()), []
    with scratch_folder() as scratch, contextlib.closing(Engine(scratch)) as engine:
        workspace = Workspace(spec, scratch, scratch)
        containers = Containers(engine, spec, workspace, choose_gpus(spec, args.gpus), needs_gpu(spec, args.gpus))
        try:
            targets = for_each_case(spec, containers.target)
        except UserError as error:  # it may quote an installer's log
            raise UserError(Redactor(spec.secrets).text(error.cause), error.advice) from None
        for target in {target.facts["image"]: target for target in targets}.values():
            image = engine.get(target.facts["image"])
            for problem in target.problems:
                say(f"warning: {problem.message} {problem.advice}")
            if not has_tool(image):
                say(f"{image.name} does not hold gpu-repro, so its line opens a shell. Run the check on the host.")
            lines.append(run_line(engine, image, spec, workspace, target.gpus))
    print(printable("\n".join(lines)))
    return 0


def run_init(args: argparse.Namespace) -> int:
    for line in init_project(Path.cwd()):
        print(printable(line))
    return 0


def run_doctor(args: argparse.Namespace) -> int:
    from gpu_repro.cli.doctor import conclusion, examine_machine

    items = examine_machine()
    for item in items:
        print(f"{'ok' if item.found else 'lacks':7}{item.name:16}{one_line(item.text)}")
    ready, sentence = conclusion(items)
    print(f"\n{sentence}")
    return (Verdict.PASS if ready else Verdict.ERROR).exit_code


def run_explain(args: argparse.Namespace) -> int:
    name = args.code.strip().lower()
    if name not in CODES:
        raise UserError(f"'{one_line(args.code)}' is not a finding's code.", suggest(name, CODES))
    print("\n\n".join([name, *(textwrap.fill(paragraph, 88) for paragraph in CODES[name].paragraphs())]))
    return 0
