"""How a spec's `script` is started."""

from dataclasses import replace

from gpu_repro.execute.backend import Launch


def as_script(launch: Launch, python: str) -> Launch:
    return replace(launch, argv=(python, *launch.argv))
