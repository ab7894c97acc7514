"""What holds for every request to the API, and every answer."""

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from postroom.commands import MAX_BODY_BYTES
from postroom_core.runtime.http_server import BodyLimit, InFlightBodies
from postroom_core.runtime.json_limits import has_more_values_than

# FastAPI reads a route's JSON before it checks the key. The routes that take more read theirs afterwards.
MAX_JSON_BYTES = 4 * 1024 * 1024
MAX_JSON_VALUES = 50_000
_LARGE_BODIES = ("/v1/emails", "/v1/notifications", "/v1/suppressions/import")


def _counting_values(app: ASGIApp) -> ASGIApp:
    async def counting(scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_whole_body() -> Message:
            chunks = []
            while (message := await receive())["type"] == "http.request":
                chunks.append(message.get("body", b""))
                if not message.get("more_body"):
                    if has_more_values_than(MAX_JSON_VALUES, body := b"".join(chunks)):
                        raise HTTPException(413, f"the body holds more than {MAX_JSON_VALUES:,} JSON values")
                    return {**message, "body": body}
            return message

        await app(scope, receive_whole_body, send)

    return counting


class Screening:
    def __init__(self, app: ASGIApp) -> None:
        # Each has room of its own, so that strangers cannot take that of producers.
        self._large = InFlightBodies(app, MAX_BODY_BYTES)
        self._limited = BodyLimit(InFlightBodies(_counting_values(app), MAX_JSON_BYTES), MAX_JSON_BYTES)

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

        await (self._large if scope["path"] in _LARGE_BODIES else self._limited)(scope, receive, send_uncached)
