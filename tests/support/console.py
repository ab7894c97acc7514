from contextlib import AsyncExitStack, aclosing

import httpx
import pytest

from postroom_api.console.app import create_console
from postroom_api.dependencies import Backend
from postroom_dispatcher.channels.email.channel import EmailChannel
from tests.support.feedback import work_off
from tests.support.operator import Operator, new_key


async def dispatch(runtime):
    await work_off(runtime, EmailChannel(runtime))


@pytest.fixture
async def operator(runtime):
    """`await operator("view")` has signed in with such a key; `await operator()` has not signed in."""
    async with AsyncExitStack() as stack:
        console = create_console(await stack.enter_async_context(aclosing(Backend(runtime))))

        async def arrive(*permissions, base_url="http://console.test", tenants=None):
            http = httpx.AsyncClient(transport=httpx.ASGITransport(console), base_url=base_url, follow_redirects=True)
            person = Operator(await stack.enter_async_context(http))
            if permissions:
                await person.sign_in((await new_key(runtime, *permissions, tenants=tenants)).key)
            return person

        yield arrive


@pytest.fixture
async def admin(harness, operator):
    return await operator("admin")
