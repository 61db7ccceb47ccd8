"""`gpu-repro image`: build the spec's environment, and print the `docker run` line for it."""

import argparse
import contextlib
from pathlib import Path

from gpu_repro.cli.arguments import add_gpus_argument
from gpu_repro.execute.backends.interface import Needs
from gpu_repro.execute.secrets import Redactor
from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.execute.workspace.scratch import scratch_folder
from gpu_repro.gpu.selection import choose_gpus, needs_gpu
from gpu_repro.spec.load import Overrides, load_spec
from gpu_repro.util.redaction import keep_secret
from gpu_repro.util.text import printable

SUMMARY = "Build the spec's environment and print its `docker run` line."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", nargs="?", type=Path, metavar="SPEC", help="default: gpu-repro.yml")
    add_gpus_argument(parser)


def run(args: argparse.Namespace) -> int:
    # The engine's client is slow to import.
    from gpu_repro.execute.backends.container.backend import ContainerBackend
    from gpu_repro.execute.backends.container.docker_run_line import has_tool, run_line
    from gpu_repro.execute.backends.container.engine import say

    spec, lines = load_spec(args.spec, Overrides()), []
    keep_secret(Redactor(spec.secrets))  # an error may quote an installer's log
    with scratch_folder() as scratch:
        workspace = Workspace(spec, scratch, scratch)
        needs = Needs(spec, workspace, choose_gpus(spec, args.gpus), needs_gpu(spec, args.gpus), scratch)
        with contextlib.closing(ContainerBackend(needs)) as backend:
            targets = backend.targets(spec.environments)
            for name, target in {target.facts["image"]: target for target in targets}.items():
                image = backend.engine.get(name)
                for problem in target.problems:
                    say(f"warning: {problem.message} {problem.advice}")
                if not has_tool(image):
                    say(f"{image.name} does not hold gpu-repro, so its line opens a shell. Run the check on the host.")
                lines.append(run_line(backend.engine, image, spec, workspace, target.gpus))
    print(printable("\n".join(lines)))
    return 0
