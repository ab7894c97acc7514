"""What holds for every request to the API, and every answer."""

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from postroom.service.http import BodyLimit

# FastAPI reads a route's JSON before it checks the key. The routes that take more read theirs afterwards.
MAX_JSON_BYTES = 4 * 1024 * 1024
_LARGE_BODIES = ("/v1/emails", "/v1/notifications", "/v1/suppressions/import")


class Screening:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._limited = BodyLimit(app, MAX_JSON_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise HTTPException(400, "a URL cannot hold a NUL character")
        # `curl -d` calls its JSON a form. No cookie opens the API, so the declared type guards nothing.
        MutableHeaders(scope=scope)["content-type"] = "application/json"

        async def send_uncached(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.setdefault("Cache-Control", "no-store")
                headers["X-Content-Type-Options"] = "nosniff"
            await send(message)

        await (self._app if scope["path"] in _LARGE_BODIES else self._limited)(scope, receive, send_uncached)
