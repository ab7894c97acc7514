"""Runs a command's work against the servers that the settings name, and explains their errors in one line."""

import asyncio
import getpass
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import nullcontext
from pathlib import Path
from typing import ParamSpec, TypeVar

from aio_pika.exceptions import AMQPError

from postroom.errors import PostroomError
from postroom.wire.publisher import login_problem
from postroom_core.access.callers import Caller, Permission
from postroom_core.access.producers import DEFAULT_PRODUCER
from postroom_core.access.tenant_choice import choose_tenant
from postroom_core.admin.operation import Operation
from postroom_core.runtime.database import is_outage, sqlstate
from postroom_core.runtime.logs import Level, configure_logs
from postroom_core.runtime.postgres.connection import CannotConnectError, UrlRefusedError
from postroom_core.runtime.postgres.url import MIN_CONNECTIONS
from postroom_core.runtime.resources import Runtime

P = ParamSpec("P")
T = TypeVar("T")

# A command does one thing at a time, and leaves the server's other connections to the services.
COMMAND_CONNECTIONS = MIN_CONNECTIONS

NOT_MIGRATED = "the database's schema is missing or out of date; run `postroom migrate`"
READ_ONLY = "PostgreSQL at POSTROOM_DATABASE_URL is read-only: it is a standby, or default_transaction_read_only is on"
# The keys of both tables are PostgreSQL's SQLSTATE codes.
_WRONG_SETTINGS = {
    "42P01": NOT_MIGRATED,
    "42703": NOT_MIGRATED,
    "28000": "PostgreSQL refused the user in POSTROOM_DATABASE_URL, or wants TLS (sslmode) or a certificate (sslcert)",
    "28P01": "PostgreSQL refused the user or password in POSTROOM_DATABASE_URL",
    "3D000": "the database named in POSTROOM_DATABASE_URL does not exist",
    "3F000": "the schema named in POSTROOM_DATABASE_URL does not exist; create it first",
    "42501": "the user in POSTROOM_DATABASE_URL lacks a privilege for this",
}
_SERVER_FAULTS = {
    "25006": READ_ONLY,
    "53300": "PostgreSQL has no free connection; raise its max_connections, or lower POSTROOM_DATABASE_CONNECTIONS",
    "55P03": "another session holds a lock that this needs; try again",
}


def wrong_setting(error: BaseException) -> str | None:
    """Explains the error of a server that answers but refuses a setting. Returns None for any other error."""
    if isinstance(error, UrlRefusedError):
        return f"POSTROOM_DATABASE_URL: {error}"
    return login_problem(error) or _WRONG_SETTINGS.get(sqlstate(error) or "")


def server_problem(error: Exception) -> str | None:
    """Explains the error of a server that is down or refuses the request. Returns None for any other error."""
    if problem := wrong_setting(error):
        return problem
    if isinstance(error, AMQPError):
        return f"cannot use RabbitMQ at POSTROOM_BROKER_URL ({type(error).__name__})"
    if isinstance(error, CannotConnectError):
        return f"POSTROOM_DATABASE_URL: {error}"
    if problem := _SERVER_FAULTS.get(sqlstate(error) or ""):
        return problem
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if is_outage(error) and not isinstance(error, BrokenPipeError):
        return f"cannot reach PostgreSQL at POSTROOM_DATABASE_URL ({type(error).__name__})"
    return None


def local_caller() -> Caller:
    """Whoever has the database's URL can do anything, so this caller has every permission."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # A container may run under a user id that has no name.
        user = str(os.getuid())
    return Caller(DEFAULT_PRODUCER, f"cli:{user}", frozenset(Permission))


def run_with_runtime(work: Callable[[Runtime], Awaitable[T]]) -> T:
    async def run() -> T:
        async with Runtime(max_connections=COMMAND_CONNECTIONS) as runtime:
            return await work(runtime)

    configure_logs(Level.ERROR)
    try:
        return asyncio.run(run())
    except Exception as error:
        if problem := server_problem(error):
            raise PostroomError(problem) from None
        raise


def run_operation(operation: Operation[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
    return run_for_tenant(None, operation, *args, **kwargs)


def run_for_tenant(
    tenant: str | None, operation: Operation[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
) -> T:
    """Runs the operation of a command that has the option --tenant."""

    async def run(runtime: Runtime) -> T:
        return await operation(runtime, await choose_tenant(runtime, local_caller(), tenant), *args, **kwargs)

    return run_with_runtime(run)


def export_to(
    file: Path,
    tenant: str | None,
    operation: Operation[P, Awaitable[AsyncIterator[str]]],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> None:
    """Writes the pages that the operation returns to the file, or to standard output if the file is `-`."""

    async def write(runtime: Runtime) -> None:
        pages = await operation(runtime, await choose_tenant(runtime, local_caller(), tenant), *args, **kwargs)
        # The first page is read before the file is opened, so that a database outage leaves the old file intact.
        first = await anext(pages)
        with nullcontext(sys.stdout.buffer) if file == Path("-") else file.open("wb") as target:
            target.write(first.encode())
            async for page in pages:
                target.write(page.encode())

    run_with_runtime(write)
