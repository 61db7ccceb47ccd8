"""Read from a command whether it would start Python without the probe. Under `exec`, no host is there to see that."""

import os
import re
from collections.abc import Sequence

SCRIPT_BYTES = 1 << 20
SHELL_SHEBANG = re.compile(r"#!.*\b(ba|z|da)?sh\b")
# A PYTHONPATH that drops the old value, `env -i`, or a `python` with -I, -E or -S among its options.
HIDES_PROBE = re.compile(
    r"\bPYTHONPATH=(?![^\n;]*\$\{?PYTHONPATH)\S*|\benv +-i\b|"
    r"\bpython[\d.]*( +(-[WX] *[^\s-]\S*|-[abd-ln-zBOP]+))* +-[abd-ln-zBOP]*[IES][a-zA-Z]*\b"
)
KEEP_THE_PROBE = (
    "The probe enters through PYTHONPATH, so avoid python -I, -E and -S. In a shell, avoid `env -i`, and extend the "
    "path instead of replacing it: PYTHONPATH=$PYTHONPATH:src"
)


def warning_for(command: Sequence[str]) -> str | None:
    """Return a warning if the command, or its shell script, has a text that keeps our `sitecustomize` from loading."""
    texts = [" ".join(command), *map(_shell_script, command[:2])]
    if found := next(filter(None, map(HIDES_PROBE.search, texts)), None):
        return f"warning: `{found[0]}` hides gpu-repro from Python, so the flags may not be enforced. {KEEP_THE_PROBE}"
    return None


def _shell_script(word: str) -> str:
    """Return the lines of code in the shell script that a word names, if it names one."""
    if not (os.path.isfile(word) and os.access(word, os.R_OK)):
        return ""
    with open(word, encoding="utf-8", errors="replace") as file:
        start = file.readline(200)
        is_script = word.endswith(".sh") or SHELL_SHEBANG.match(start)
        return re.sub(r"(?m)^\s*#.*", "", start + file.read(SCRIPT_BYTES)) if is_script else ""
