import pytest

from postroom.errors import ConflictError
from postroom_cli.operator import local_caller
from postroom_core.access.visibility import EVERYTHING
from postroom_core.admin.parked import replay
from postroom_core.intake.parked import find_parked
from tests.support.harness import mail


async def test_a_command_that_crashes_is_parked_alone_and_can_be_replayed(harness):
    await harness.sql("ALTER TABLE email_message ADD CONSTRAINT fault CHECK (source <> 'poison')")
    results = await harness.submit([mail()] * 5 + [mail(source="poison", text="zq7secret")] + [mail()] * 5)
    assert [result.status for result in results] == ["QUEUED"] * 5 + ["REFUSED"] + ["QUEUED"] * 5
    assert results[5].reasons[0].code == "parked"
    assert "zq7secret" not in str(await harness.sql("SELECT * FROM parked_command"))
    async with harness.runtime.database.autocommit() as connection:
        (parked,) = await find_parked(connection, EVERYTHING, address="pat@example.com")

    with pytest.raises(ConflictError, match="stays parked"):
        await replay(harness.runtime, local_caller(), int(parked.id))
    await harness.sql("ALTER TABLE email_message DROP CONSTRAINT fault")
    assert (await harness.message(await replay(harness.runtime, local_caller(), int(parked.id)))).source == "poison"
    assert (await harness.count("parked_command"), await harness.count("email_message")) == (0, 11)
