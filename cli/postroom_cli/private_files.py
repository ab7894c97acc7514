"""Writes health data to a file that only its owner can read, and that is either whole or not there."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

from postroom.errors import PostroomError

STANDARD_OUTPUT = Path("-")


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """The file takes the place of `path` if the block ends without an error."""
    if (path.exists() and not path.is_file()) or not path.parent.is_dir():
        raise PostroomError(f"{path} must be a file in a folder that exists")
    descriptor, partial = tempfile.mkstemp(".partial", ".postroom-", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)


@contextmanager
def private_output(output: Path) -> Iterator[IO[bytes]]:
    # These would otherwise end the process at once, and leave the partial file.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        with nullcontext(sys.stdout.buffer) if output == STANDARD_OUTPUT else _replacing(output.resolve()) as target:
            yield target
    except OSError as error:
        raise PostroomError(f"cannot write {output}: {error.strerror}") from None
