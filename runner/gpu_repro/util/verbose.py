"""`--verbose`: print what the package logs."""

import contextlib
import logging
import sys

from gpu_repro.util.redaction import redacted
from gpu_repro.util.text import printable


class _ToStderr(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        # `sys.stderr` is looked up each time, because the live progress lines replace it while they are shown.
        with contextlib.suppress(OSError):  # the check goes on when nobody reads its output
            print(printable(redacted(self.format(record))), file=sys.stderr, flush=True)


def log_to_stderr() -> None:
    """Print each message of the package's loggers, without secrets."""
    logger = logging.getLogger("gpu_repro")
    logger.handlers = [_ToStderr()]
    logger.setLevel(logging.INFO)
