"""Lets pages on any origin use an inbox. No cookie is involved: the token is the only credential."""

import re

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

_INBOX_PATH = re.compile(r"/v1/users/[^/]+/inbox(/.*)?")


class CrossOriginInboxes:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._opened = CORSMiddleware(
            app, allow_origins=["*"], allow_methods=["GET", "POST"], allow_headers=["authorization", "last-event-id"]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._opened if _INBOX_PATH.fullmatch(scope["path"]) else self._app)(scope, receive, send)
