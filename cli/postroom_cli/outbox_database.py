"""Opens a producer's database for a command."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import PostroomError
from postroom_core.runtime.database import Database, is_outage
from postroom_core.runtime.postgres.connection import CannotConnectError
from postroom_core.runtime.resources import Runtime
from postroom_enqueue.forwarder.table import OutboxSettings, setup_problem


@asynccontextmanager
async def outbox_transaction(runtime: Runtime) -> AsyncIterator[tuple[Database, AsyncConnection]]:
    """Its errors name POSTROOM_OUTBOX_DATABASE_URL, so that nobody looks for the fault in Postroom's own database."""
    database = Database(runtime.settings(OutboxSettings).outbox_database_url)
    try:
        async with database.transaction() as connection:
            yield database, connection
    except CannotConnectError as error:
        raise PostroomError(f"POSTROOM_OUTBOX_DATABASE_URL: {error}") from None
    except Exception as error:
        if problem := setup_problem(error):
            raise PostroomError(problem) from None
        if is_outage(error):
            problem = f"cannot reach PostgreSQL at POSTROOM_OUTBOX_DATABASE_URL ({type(error).__name__})"
            raise PostroomError(problem) from None
        raise
    finally:
        await database.close()
