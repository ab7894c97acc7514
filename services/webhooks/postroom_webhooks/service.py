"""The `webhooks` role. It only verifies and stores, and so needs no broker."""

import httpx

from postroom.wire.tls import https_context
from postroom_core.runtime.http_server import serve_http
from postroom_core.runtime.resources import Runtime
from postroom_webhooks.app import build_app

MAX_BODY_BYTES = 5 * 1024 * 1024
MAX_CONNECTIONS = 1000


async def serve(runtime: Runtime) -> None:
    async with httpx.AsyncClient(verify=https_context()) as sns_client:
        app = build_app(runtime, sns_client)
        await serve_http(runtime, "webhooks", app, max_body_bytes=MAX_BODY_BYTES, max_connections=MAX_CONNECTIONS)
