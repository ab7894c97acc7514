"""The `api` role."""

import asyncio
from contextlib import aclosing

from postroom.commands import MAX_BODY_BYTES
from postroom_api.app import create_app
from postroom_api.backend import Backend
from postroom_core.admin.sent_counts import keep_counting
from postroom_core.runtime.http_server import serve_http
from postroom_core.runtime.resources import Runtime


async def serve(runtime: Runtime) -> None:
    async with aclosing(Backend(runtime)) as backend, asyncio.TaskGroup() as tasks:
        tasks.create_task(keep_counting(runtime))
        await serve_http(runtime, "api", create_app(backend), max_body_bytes=MAX_BODY_BYTES)
