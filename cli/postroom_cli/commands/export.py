import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Annotated

import typer

from postroom.errors import PostroomError
from postroom_cli.operator import local_caller, run_with_runtime
from postroom_cli.options import TenantOption
from postroom_cli.output import say
from postroom_core.access.tenant_choice import choose_tenant
from postroom_core.admin.export.export import export_person
from postroom_core.runtime.resources import Runtime

app = typer.Typer()

_STANDARD_OUTPUT = Path("-")


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """Gives a file that only its owner can read. It takes the place of `path` if the block ends without an error."""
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


@app.command("export")
def export_command(
    address: str,
    output: Annotated[Path, typer.Option("--output", "-o", help="The zip file to write; - is standard output.")],
    tenant: TenantOption = None,
) -> None:
    """Write everything that is held about an address to a zip file, to hand to that person."""

    async def write(runtime: Runtime) -> None:
        async for piece in await export_person(runtime, await choose_tenant(runtime, local_caller(), tenant), address):
            try:
                target.write(piece)
            except OSError as error:
                raise PostroomError(f"cannot write {output}: {error.strerror}") from None

    # These would otherwise end the process at once, and leave the partial file.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        with nullcontext(sys.stdout.buffer) if output == _STANDARD_OUTPUT else _replacing(output.resolve()) as target:
            run_with_runtime(write)
    except OSError as error:
        raise PostroomError(f"cannot write {output}: {error.strerror}") from None
    if output != _STANDARD_OUTPUT:
        say(f"Wrote {output}. It is not encrypted, and its README.txt says what it holds.")
