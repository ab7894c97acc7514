"""Providers as operators meet them: the real email channel and engine, sending to the vendors' stand-ins."""

from contextlib import AsyncExitStack

import pytest

from postroom_cli.operator import local_caller
from postroom_core.admin import accounts
from tests.support.waiting import until


@pytest.fixture
async def start_vendor(environ):
    """Also gives the dispatchers its credentials. Ask for it before `start_sending`, so that it outlives them."""
    async with AsyncExitStack() as stack:

        async def start(vendor_class):
            vendor = await stack.enter_async_context(vendor_class())
            environ.update(vendor.environ)
            return vendor

        yield start


@pytest.fixture
def becomes(runtime):
    """`await becomes(name, condition)` gives the provider's state once it is in that condition."""

    async def state_if(name, condition):
        states = await accounts.list_all(runtime, local_caller(), "email")
        return next((state for state in states if (state.name, state.condition) == (name, condition)), None)

    return lambda name, condition: until(lambda: state_if(name, condition))
