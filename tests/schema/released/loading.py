"""Loads what the released version stored into its own schema, as if it had stopped a moment ago."""

import json
from collections import defaultdict
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import text

from postroom_core.runtime.database import Database
from postroom_schema import upgrade

RELEASED_SCHEMA = "0007"
_HERE = Path(__file__).parent
GIVEN = json.loads((_HERE / "given.json").read_text())
"""What its users hold: their configuration, keys, links, commands and the ids that they were told."""

_MOMENTS = text("""
    SELECT table_name, string_agg(format('%1$I = %1$I + shift', column_name), ', ') FROM information_schema.columns
    WHERE table_schema = 'public' AND data_type = 'timestamp with time zone' GROUP BY table_name
""")


def _migrate(connection):
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(upgrade._MIGRATIONS))
    command.upgrade(config, RELEASED_SCHEMA)


async def load_released(url):
    tables = defaultdict(list)
    for line in (_HERE / "rows.jsonl").read_text().splitlines():
        ((table, row),) = json.loads(line).items()
        tables[table].append(row)
    database = Database(url)
    async with database.transaction() as connection:
        await connection.run_sync(_migrate)
        await connection.execute(text("DELETE FROM configuration_revision"))
        for table, rows in tables.items():
            insert = f"INSERT INTO {table} SELECT * FROM json_populate_recordset(CAST(NULL AS {table}), :rows)"
            await connection.execute(text(insert), {"rows": json.dumps(rows)})
        for name, value in GIVEN["sequences"].items():
            await connection.execute(text(f"SELECT setval('{name}', {value})"))
        for table, shifted in (await connection.execute(_MOMENTS)).all():
            since = "(SELECT now() - CAST(CAST(:stored_at AS text) AS timestamptz)) AS since (shift)"
            await connection.execute(text(f"UPDATE {table} SET {shifted} FROM {since}"), GIVEN)
    await database.close()
