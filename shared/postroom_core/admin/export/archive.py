"""Writes a zip file as a stream of bytes, under names that are safe to unpack on any system."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from postroom_core.mime.file_names import printable_filename
from postroom_core.mime.raw import blocks
from postroom_core.runtime.pacer import Pacer

_MAX_NAME_BYTES = 100
# Compressing more than this would hold up the event loop, and less is not worth a thread.
_BYTES_FOR_A_THREAD = 64 * 1024


def safe_name(number: int, name: str) -> str:
    """The number keeps names apart, and rules out hidden files, `..` and the device names of Windows."""
    return f"{number} {printable_filename(name, _MAX_NAME_BYTES)}".rstrip()


class _Output:
    """It cannot seek, so `zipfile` writes each entry's size after the entry."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: bytes, /) -> int:
        self._pieces.append(data)
        return len(data)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass


Content = bytes | AsyncIterable[bytes]


async def zipped(files: AsyncIterable[tuple[str, Content]]) -> AsyncIterator[bytes]:
    """The list of contents is yielded last, so no program takes a stream that broke off for a whole zip file."""
    output, pacer, now = _Output(), Pacer(), time.gmtime()[:6]
    with ZipFile(output, "w") as archive:
        async for name, content in files:
            info = ZipInfo(name, now)
            info.compress_type = ZIP_DEFLATED
            with archive.open(info, "w", force_zip64=not isinstance(content, bytes)) as entry:
                async for block in _blocks(content):
                    if len(block) > _BYTES_FOR_A_THREAD:
                        await asyncio.to_thread(entry.write, block)
                    else:
                        entry.write(block)
                    if written := output.take():
                        yield written
                    await pacer.pause()
    yield output.take()


async def _blocks(content: Content) -> AsyncIterator[bytes]:
    if isinstance(content, bytes):
        for block in blocks(content):
            yield block
    else:
        async for block in content:
            yield block
