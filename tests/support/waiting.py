"""Waiting on a condition, in place of sleeping."""

import asyncio
import inspect
import time


async def until(condition, timeout=30):
    """Calls `condition`, sync or async, until it gives something truthy, and returns that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if time.monotonic() >= deadline:
            raise AssertionError(f"still {value!r} after {timeout} s: {_describe(condition)}")
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.1)


def _describe(condition):
    try:
        return inspect.getsource(condition).strip()
    except (OSError, TypeError):
        return repr(condition)
