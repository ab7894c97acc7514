import pytest

from postroom.errors import ConflictError
from postroom.intake.parking import find_parked
from postroom.intake.replaying import replay_parked
from tests.support.office import mail


async def test_a_command_that_crashes_is_parked_alone_and_can_be_replayed(office):
    await office.sql("ALTER TABLE email_message ADD CONSTRAINT fault CHECK (source <> 'poison')")
    results = await office.submit([mail()] * 5 + [mail(source="poison", text="zq7secret")] + [mail()] * 5)
    assert [result.status for result in results] == ["QUEUED"] * 5 + ["REFUSED"] + ["QUEUED"] * 5
    assert results[5].reasons[0].code == "parked"
    assert "zq7secret" not in str(await office.sql("SELECT * FROM parked_command"))
    async with office.runtime.database.autocommit() as connection:
        (parked,) = await find_parked(connection, address="pat@example.com")

    with pytest.raises(ConflictError, match="stays parked"):
        await replay_parked(office.runtime, int(parked.id))
    await office.sql("ALTER TABLE email_message DROP CONSTRAINT fault")
    assert (await office.message(await replay_parked(office.runtime, int(parked.id)))).source == "poison"
    assert (await office.count("parked_command"), await office.count("email_message")) == (0, 11)
