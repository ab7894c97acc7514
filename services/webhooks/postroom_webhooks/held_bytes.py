"""Limits the bytes that posts hold in memory together.

Bytes count as they arrive, and not as they are announced, so that a sender cannot take room without sending them.
"""

from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO

from starlette.exceptions import HTTPException


@dataclass(slots=True)
class HeldBytes:
    small_bytes: int
    """A post up to this size is always taken. A limit on the number of posts bounds the memory that those use."""
    total: int = 0

    @contextmanager
    def reader(self, room: int) -> Iterator["BodyReader"]:
        """All that the reader has read counts against `room` until the block ends."""
        reader = BodyReader(self, room)
        try:
            yield reader
        finally:
            self.total -= reader.size


class BodyReader:
    def __init__(self, held: HeldBytes, room: int) -> None:
        self._held = held
        self._room = room
        self.size = 0

    async def read(self, chunks: AsyncIterable[bytes], *, stop_past: int | None = None) -> bytes:
        """If the result is longer than `stop_past`, the rest has not been read."""
        with BytesIO() as body:
            async for chunk in chunks:
                self.size += len(chunk)
                self._held.total += len(chunk)
                if self._held.total > self._room and self.size > self._held.small_bytes:
                    raise HTTPException(503, "too many large posts at once; try again later")
                body.write(chunk)
                if stop_past is not None and body.tell() > stop_past:
                    break
            return body.getvalue()
