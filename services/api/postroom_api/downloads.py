"""Hands out a file that a stranger wrote, in a way that no browser renders it."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from urllib.parse import quote

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from postroom_core.mime.mail import File

BYTES = "application/octet-stream"
# A client that stops reading would otherwise keep its mail in memory, and others waiting, for ever.
DOWNLOAD_SECONDS = 120
PIECE_BYTES = 256 * 1024


async def _pieces(content: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(content), PIECE_BYTES):
        yield content[start : start + PIECE_BYTES]


class _Download(StreamingResponse):
    def __init__(self, file: File, held: AsyncExitStack) -> None:
        name = file.filename
        # Browsers disagree on how to read these characters inside the quotes.
        ascii_name = re.sub(r'[^ -~]|["\\%;]', "_", name)
        headers = {
            "Content-Disposition": f"attachment; filename=\"{ascii_name}\"; filename*=UTF-8''{quote(name)}",
            "Content-Length": str(len(file.content)),
            "Content-Security-Policy": "sandbox; default-src 'none'",
        }
        super().__init__(_pieces(file.content), headers=headers, media_type=BYTES)
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The server closes the connection of an unfinished response, and Content-Length shows that it is cut short.
        with suppress(TimeoutError):
            async with self._held, asyncio.timeout(DOWNLOAD_SECONDS):
                await super().__call__(scope, receive, send)


async def download(opening: AbstractAsyncContextManager[File]) -> StreamingResponse:
    """The file stays open until the response ends or breaks off."""
    async with AsyncExitStack() as held:
        file = await held.enter_async_context(opening)
        return _Download(file, held.pop_all())
