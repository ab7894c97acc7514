import typer

from postroom_cli.operator import run_with_runtime
from postroom_cli.output import say
from postroom_core.broker.topology import declare_topology
from postroom_core.runtime.database import Database
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import BrokerSettings, DatabaseSettings
from postroom_schema.upgrade import upgrade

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


@app.command()
def migrate_command() -> None:
    """Bring the schema up to date and declare the broker's exchanges and queues. Safe to run at any time."""
    revisions = run_with_runtime(migrate)
    say(f"Ran migrations {', '.join(revisions)}." if revisions else "The schema is up to date.")
    say("The exchanges and queues are declared.")
