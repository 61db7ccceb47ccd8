"""The spec's `environment`: what the runs start in, and the versions that they must load."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpu_repro.spec.placeholders import BUILT_IN, fill, names_in
from gpu_repro.spec.yaml_document import Document, KeyPath

PINS = {"python": "3.12", "torch": "2.13.0 or 2.13", "cuda": "12.8", "cudnn": "9.20"}  # with an example
VERSION = re.compile(r"[0-9]+(\.[0-9]+)*([a-z]+[0-9]*|\.[a-z]+[0-9]+)?(\+[\w.]+)?", re.ASCII)
IMAGE = re.compile(r"[A-Za-z0-9][\w.:/@-]*", re.ASCII)
PACKAGE = re.compile(r"[a-z0-9][\w.+:=~*-]*", re.ASCII)


@dataclass(frozen=True)
class Environment:
    """The environment of one case, with its placeholders filled."""

    image: str | None = None
    dockerfile: Path | None = None
    requirements: Path | None = None
    packages: tuple[str, ...] = ()
    pins: Mapping[str, str] = field(default_factory=dict)  # required versions, by a name in PINS

    @property
    def needs_build(self) -> bool:
        """Whether an image has to be built for it."""
        return bool(self.dockerfile or self.requirements or self.packages)


def environment_for(document: Document, workdir: Path, case: Mapping[str, str]) -> Environment:
    """Return a case's environment, after filling its placeholders and checking each value."""
    given = document.data.get("environment", {})

    def text(*keys: str | int) -> str:
        path: KeyPath = ("environment", *keys)
        for name in names_in(document.text(path)):
            if name in BUILT_IN:
                raise document.error(path, f"cannot use {{{name}}}.", "All runs of a case share one environment.")
        return fill(document.text(path), case)

    def checked_text(pattern: re.Pattern[str], noun: str, example: str, *keys: str | int) -> str:
        if not pattern.fullmatch(value := text(*keys)):
            raise document.error(("environment", *keys), f"{value!r} is not {noun}.", f"For example: {example}")
        return value

    def existing_file(key: str) -> Path | None:
        if key not in given:
            return None
        path = workdir / text(key)
        if not os.path.isfile(path):
            raise document.error(("environment", key), f"there is no file {path}.", "It is relative to `workdir`.")
        return path.parent.resolve() / path.name

    if "image" in given and "dockerfile" in given:
        advice = "Name the image in the Dockerfile's FROM line."
        raise document.error(("environment", "dockerfile"), "cannot be given together with `image`.", advice)
    return Environment(
        image=checked_text(IMAGE, "an image name", "my/image:tag", "image") if "image" in given else None,
        dockerfile=existing_file("dockerfile"),
        requirements=existing_file("requirements"),
        packages=tuple(
            checked_text(PACKAGE, "an apt package", "[libgl1, ffmpeg]", "packages", index)
            for index in range(len(given.get("packages", ())))
        ),
        pins={key: checked_text(VERSION, "a version", PINS[key], key) for key in PINS if key in given},
    )


def satisfies(version: str, pin: str) -> bool:
    """Return whether a version meets a pin.

    A pin covers the parts that it names: 9.20 takes 9.20.0 and not 9.2.0, and 2.13.0 takes 2.13.0+cu130.
    """
    if "+" in pin:
        return version == pin
    parts, wanted = version.partition("+")[0].split("."), pin.split(".")
    # CUDA reports two parts and cuDNN three, while their wheels have more.
    return parts[: len(wanted)] == wanted[: len(parts)]
