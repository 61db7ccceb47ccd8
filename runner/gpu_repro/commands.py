"""What each command does with its arguments. Each returns the exit code."""

import argparse
import os
import shlex
import sys
import textwrap
from pathlib import Path

from rich.console import Console

from gpu_repro import output, recipe
from gpu_repro.assemble import unchecked
from gpu_repro.check import Options, check
from gpu_repro.codes import CODES
from gpu_repro.errors import UserError, suggest
from gpu_repro.execute.gpus import choose_gpus, needs_gpu
from gpu_repro.execute.secrets import Redactor
from gpu_repro.execute.workspace import Workspace, scratch_folder
from gpu_repro.plan import cases_of, runs_of
from gpu_repro.report.model import ERROR, EXIT_CODES, PASS
from gpu_repro.report.serial import read_report
from gpu_repro.report.terminal import print_report
from gpu_repro.report.text import one_line, printable
from gpu_repro.report.wording import plural
from gpu_repro.scaffold.write import init_project
from gpu_repro.spec.load import Overrides, load_spec, name_in
from gpu_repro.spec.model import Spec
from gpu_repro.venue import for_each_case

DEFAULT_OUT = Path(".gpu-repro")


def _load(args: argparse.Namespace) -> Spec:
    if args.spec is not None and args.spec.suffix == ".py":
        raise UserError(f"{args.spec} is a script, not a spec.", f"Try: gpu-repro check -- python {args.spec}")
    seeds = tuple(dict.fromkeys(seed for group in args.seeds for seed in group)) if args.seeds else None
    return load_spec(
        args.spec, Overrides(args.command, args.steps, seeds, args.repeats, tuple(args.data), args.switches)
    )


def run_check(args: argparse.Namespace) -> int:
    out, command = args.out or DEFAULT_OUT, _repeat_command(args)
    try:
        spec = _load(args)
    except UserError as error:
        if args.out or output.is_ours(out):  # an older pass must not stand in for this check
            with output.claim(out):
                output.write_report(unchecked(error, name_in(args.spec), command), out)
        raise
    with output.claim(out):
        report = check(spec, Options(out, args.gpus, command, args.backend))
        print(file=sys.stderr)
        try:
            output.write_report(report, out)
        finally:
            print_report(report, Console(highlight=False))
    print(printable(f"\nReport and logs: {out}"), file=sys.stderr)
    return EXIT_CODES[report.verdict]


def _repeat_command(args: argparse.Namespace) -> str:
    """The command line without --out, which means nothing on another machine."""
    own = args.words[: len(args.words) - len(args.command)]
    kept = [w for before, w in zip(["", *own], own, strict=False) if "--out" not in (before, w.partition("=")[0])]
    return shlex.join(["gpu-repro", *kept, *args.command])


def run_plan(args: argparse.Namespace) -> int:
    spec = _load(args)
    cases = {case.name: (case, runs_of(spec, case)) for case in cases_of(spec)}
    count = sum(len(runs) for _, runs in cases.values())
    print(f"{one_line(spec.name)}: {plural(len(cases), 'case')}, {count} runs. Follow-up runs come on top.")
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
    recipe.become(args.command, args.recipe, DEFAULT_OUT)


def run_comment(args: argparse.Namespace) -> int:
    from gpu_repro.github.comment import post_comment  # `requests` is slow to import

    print(printable(post_comment(read_report(args.folder), os.environ)))
    return 0


def run_image(args: argparse.Namespace) -> int:
    from gpu_repro.container.engine import Engine, say
    from gpu_repro.container.run_line import has_tool, run_line
    from gpu_repro.container.venues import Containers

    spec, lines = load_spec(args.spec, Overrides()), []
    with scratch_folder() as scratch:
        engine, workspace = Engine(scratch), Workspace(spec, scratch, scratch)
        containers = Containers(engine, spec, workspace, choose_gpus(spec, args.gpus), needs_gpu(spec, args.gpus))
        try:
            venues = for_each_case(spec, containers.venue)
        except UserError as error:  # it may quote an installer's log
            raise UserError(Redactor(spec.secrets).text(error.cause), error.advice) from None
        for venue in {venue.facts["image"]: venue for venue in venues}.values():
            image = engine.get(venue.facts["image"])
            for problem in venue.problems:
                say(f"warning: {problem.message} {problem.advice}")
            if not has_tool(image):
                say(f"{image.name} does not hold gpu-repro, so its line opens a shell. Run the check on the host.")
            lines.append(run_line(engine, image, spec, workspace, venue.gpus))
    print(printable("\n".join(lines)))
    return 0


def run_init(args: argparse.Namespace) -> int:
    for line in init_project(Path.cwd()):
        print(printable(line))
    return 0


def run_doctor(args: argparse.Namespace) -> int:
    from gpu_repro.doctor import conclusion, examine_machine

    items = examine_machine()
    for item in items:
        print(f"{'ok' if item.found else 'lacks':7}{item.name:16}{one_line(item.text)}")
    ready, sentence = conclusion(items)
    print(f"\n{sentence}")
    return EXIT_CODES[PASS if ready else ERROR]


def run_explain(args: argparse.Namespace) -> int:
    name = args.code.strip().lower()
    if name not in CODES:
        raise UserError(f"'{one_line(args.code)}' is not a finding's code.", suggest(name, CODES))
    print("\n\n".join([name, *(textwrap.fill(paragraph, 88) for paragraph in CODES[name].paragraphs())]))
    return 0
