"""Under pytest, give each test a record of its own, so that it is compared by itself and has its own step limit."""

import os
from typing import Any

from .context import Context
from .patching import Function
from .protocol.settings import TEST_VARIABLE


def install(context: Context) -> None:
    """A fixture belongs to the first test that needs it. The tests of a suite that a test runs belong to that one."""

    def begin_record(test: str | None) -> None:
        if test is None:
            os.environ.pop(TEST_VARIABLE, None)
        else:
            os.environ[TEST_VARIABLE] = test
        for callback in context.before_new_record:
            callback()
        context.record.restart()

    def run_test(original: Function, item: Any, *args: Any, **kwargs: Any) -> Any:
        if context.record.test:
            return original(item, *args, **kwargs)
        context.record.safely(begin_record)(item.nodeid.replace("\0", ""))
        try:
            return original(item, *args, **kwargs)
        finally:
            context.record.safely(begin_record)(None)

    context.patch("_pytest.runner", "runtestprotocol", run_test)
