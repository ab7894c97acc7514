import json
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import Column, Integer, LargeBinary, MetaData, Table, Text, insert, select

from postroom_cli.operator import local_caller
from postroom_core.access.callers import Caller, ForbiddenError, Permission
from postroom_core.admin.erasure.erase import STEPS, erase
from postroom_core.admin.rekey import RekeyCounts, rekey
from postroom_core.runtime.keyring import EncryptedColumn, UnsealError, generate_key
from postroom_core.runtime.resources import Runtime
from postroom_core.storage import tables
from postroom_core.storage.retention import After, ForPeriod
from postroom_core.storage.rules import (
    Blanked,
    BlankedInside,
    DeletedByAddress,
    DeletedByUser,
    SpecialEraser,
    SpecialJob,
    Unencrypted,
    WithParent,
)
from postroom_core.storage.tables import DECLARATIONS, declare, declared
from postroom_schema.metadata import Moment, metadata
from tests.support.filled_database import purge

PAT, SAM = "pat@example.com", "sam@example.com"


async def test_every_table_says_how_long_it_is_kept_and_how_a_person_is_erased(harness):
    migrated = {name for (name,) in await harness.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")}
    complete = {table.name for table, declaration in DECLARATIONS.items() if declaration.kept and declaration.erased}
    assert migrated - {"postroom_schema_version"} == complete, "declare the table in postroom_core/storage/tables.py"


def test_every_binary_column_is_declared_as_either_encrypted_or_unencrypted():
    binary = [str(one) for table in metadata.tables.values() for one in table.c if isinstance(one.type, LargeBinary)]
    encrypted = [f"{table.name}.{rule.column.name}" for table, rule in declared(EncryptedColumn)]
    unencrypted = [f"{table.name}.{name}" for table, rule in declared(Unencrypted) for name in rule.columns]
    assert sorted(encrypted + unencrypted) == sorted(binary)
    assert set(encrypted) == {name for name in binary if ".sealed" in name}


def test_a_cascading_foreign_key_enforces_every_with_parent():
    claimed = {(table.name, rule.table) for table, rule in declared(WithParent)}
    keys = [key for table in metadata.tables.values() for key in table.foreign_keys if key.ondelete == "CASCADE"]
    assert claimed - {(key.parent.table.name, key.column.table.name) for key in keys} == set()


def test_rules_name_columns_and_steps_that_exist_and_jobs_that_differ():
    named = [(table, name) for table, rule in declared(EncryptedColumn) for name in rule.bound_to]
    named += [(table, name) for table, rule in declared(Blanked) for names in rule for name in names]
    named += [(table, rule.column) for table, rule in declared(After | DeletedByAddress | DeletedByUser)]
    assert [(table.name, name) for table, name in named if name not in table.c] == []
    assert {rule.step for _, rule in declared(SpecialEraser)} <= {step.__name__ for step in STEPS}
    jobs = [rule.job for _, rule in declared(ForPeriod | SpecialJob)]
    assert len(set(jobs)) == len(jobs)


async def test_a_new_table_needs_only_a_declaration_to_be_rekeyed_expired_and_erased(
    runtime, environ, harness, monkeypatch
):
    survey = Table(
        "survey",
        MetaData(),
        Column("id", Integer, primary_key=True),
        Column("answered_at", Moment),
        Column("address_key", Text),
        Column("user_id", Text),
        Column("title", Text),
        Column("sealed_answer", LargeBinary),
    )
    monkeypatch.setattr(tables, "DECLARATIONS", dict(DECLARATIONS))
    answers = EncryptedColumn(survey.c.sealed_answer, "survey", bound_to=["id"])
    declare(
        survey,
        answers,
        kept=[After(timedelta(days=30), "answered_at", job="surveys")],
        erased=[DeletedByAddress("address_key"), DeletedByUser(), Blanked(["title"]), BlankedInside(answers)],
    )

    async def stored(reader):
        async with reader.database.autocommit() as connection:
            rows = await connection.execute(select(survey))
        return {row.id: (row.title, json.loads(answers.open_row(reader.keyring, row))["text"]) for row in rows}

    await harness.sql("INSERT INTO notification_user (user_id, email, address_key) VALUES ('pat', :it, :it)", it=PAT)
    async with runtime.database.transaction() as connection:
        await connection.run_sync(survey.create)
        for id, days, address, user_id in [
            (1, 31, SAM, None),
            (2, 29, SAM, "sam"),
            (3, 0, PAT, None),
            (4, 0, None, "pat"),
        ]:
            sealed = answers.seal(runtime.keyring, json.dumps({"text": f"Ask {PAT}"}).encode(), id=id)
            row = (id, datetime.now(UTC) - timedelta(days), address, user_id, f"About {PAT}", sealed)
            await connection.execute(insert(survey).values(row))
    with pytest.raises(UnsealError):
        answers.open(runtime.keyring, sealed, id=3)

    new = generate_key()
    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": f"{new},{environ['POSTROOM_SECRET_KEYS']}"}) as rotating:
        assert (await rekey(rotating, local_caller())).by_table["survey"] == RekeyCounts(moved=4)
    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": new}) as rotated:
        assert await purge(rotated) == {"surveys": 1}
        assert await stored(rotated) == dict.fromkeys([2, 3, 4], (f"About {PAT}", f"Ask {PAT}"))
        await erase(rotated, local_caller(), [PAT])
        assert await stored(rotated) == {2: ("About [erased]", "Ask [erased]")}


async def test_only_an_admin_may_erase_or_rekey(runtime):
    manager = Caller("shop", "key:shop", frozenset(Permission) - {Permission.ADMIN})
    with pytest.raises(ForbiddenError, match="admin permission"):
        await erase(runtime, manager, [PAT])
    with pytest.raises(ForbiddenError, match="admin permission"):
        await rekey(runtime, manager)
