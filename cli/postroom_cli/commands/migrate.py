import time

import typer

from postroom_cli.operator import run_with_runtime
from postroom_cli.output import complain, say
from postroom_core.broker.topology import declare_topology
from postroom_core.email.clear_subjects import SubjectEncrypter, any_in_clear
from postroom_core.runtime.database import Database
from postroom_core.runtime.loops import transact_with_retry
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import BrokerSettings, DatabaseSettings, SettingError
from postroom_core.storage.key_check import first_key_is_in_use
from postroom_schema.upgrade import upgrade

PROGRESS_SECONDS = 10

app = typer.Typer()


async def upgrade_schema(database_url: str) -> list[str]:
    """Returns the migrations that ran."""
    database = Database(database_url, statement_seconds=None)
    try:
        async with database.transaction() as connection:
            return await connection.run_sync(upgrade)
    finally:
        await database.close()


async def migrate(runtime: Runtime) -> list[str]:
    broker_url = runtime.settings(BrokerSettings).broker_url
    revisions = await upgrade_schema(runtime.settings(DatabaseSettings).database_url)
    await declare_topology(broker_url)
    return revisions


async def encrypt_subjects(runtime: Runtime) -> int:
    """Encrypts the subjects that earlier releases stored, and counts them. Raises SettingError for unproven keys."""
    async with runtime.database.autocommit() as connection:
        if not await any_in_clear(connection):
            return 0
        if not await first_key_is_in_use(connection, runtime.keyring):
            raise SettingError("no recent data is encrypted with the first key in POSTROOM_SECRET_KEYS")
    encrypter, total, reported = SubjectEncrypter(runtime.keyring), 0, time.monotonic()
    while True:
        total += await transact_with_retry(runtime.database, encrypter.encrypt_batch)
        if not encrypter.resume_after:
            return total
        if time.monotonic() > reported + PROGRESS_SECONDS:
            reported = time.monotonic()
            complain(f"{total:,} subjects are encrypted so far. If you interrupt this, a dispatcher does the rest.")


@app.command()
def migrate_command() -> None:
    """Bring the schema and the stored data up to date, and declare the broker's queues. Safe to run at any time."""
    revisions = run_with_runtime(migrate)
    say(f"Ran migrations {', '.join(revisions)}." if revisions else "The schema is up to date.")
    say("The exchanges and queues are declared.")
    try:
        if count := run_with_runtime(encrypt_subjects):
            say(f"Encrypted the subjects of stored mail: {count:,}.")
    except SettingError as problem:
        # The new release can start, and its dispatchers have the keys.
        complain(f"warning: stored subjects stay in clear until a dispatcher encrypts them, because {problem}")
