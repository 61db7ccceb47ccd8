"""The determinism settings of frameworks other than torch."""

from .context import Context
from .switches import STRICT


def install(context: Context) -> None:
    if context.settings.changes.flags.get(STRICT):
        context.after_import("tensorflow", lambda tensorflow: tensorflow.config.experimental.enable_op_determinism())
