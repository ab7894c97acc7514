"""The API service on a real socket, and clients that hold keys."""

from contextlib import AsyncExitStack

import httpx
import pytest
from fastapi import FastAPI

from postroom_api import service
from postroom_cli.stack.ports import free_port
from postroom_core.access.callers import Permission
from postroom_core.access.keys import create_key
from postroom_core.tenants.scope import as_tenants


class Api:
    def __init__(self, runtime, port, stack):
        self.runtime = runtime
        self.url = f"http://127.0.0.1:{port}"
        self._stack = stack

    async def key(self, *permissions, name="shop", tenants=None):
        async with self.runtime.database.transaction() as connection:
            granted = [Permission(one) for one in permissions]
            return (await create_key(connection, "test", name, granted, as_tenants(tenants))).key

    async def client(self, *permissions, name="shop", tenants=None):
        """Without permissions it has no key."""
        key = permissions and await self.key(*permissions, name=name, tenants=tenants)
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        http = httpx.AsyncClient(base_url=f"{self.url}/v1", headers=headers, trust_env=False, verify=False, timeout=30)
        return await self._stack.enter_async_context(http)


@pytest.fixture(scope="session", autouse=True)
def _routes_are_built_once():
    """FastAPI spends half a second on the routes of each new app. They hold no state, so a worker's apps share them."""
    include_router, built = FastAPI.include_router, {}

    def include_built(app, router, *, prefix):
        routes, before = app.router.routes, len(app.router.routes)
        include_router(app, router, prefix=prefix)
        routes[before:] = built.setdefault((id(router), prefix), routes[before:])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FastAPI, "include_router", include_built)
        yield


@pytest.fixture
async def api(harness, serve, runtime):
    port = free_port()
    await serve(service.serve, POSTROOM_API_PORT=str(port))
    async with AsyncExitStack() as stack:
        yield Api(runtime, port, stack)
