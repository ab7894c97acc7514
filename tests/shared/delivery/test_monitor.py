"""The failures on a health row are read by every version that runs during an upgrade."""

import json

from sqlalchemy import text

from postroom_core.delivery.model import AddressHashes
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.sender import Sender
from tests.support.engine import attempt_once, find_due


async def test_failures_are_stored_and_read_again_under_their_released_keys(runtime, deliveries, channel):
    async def refuse(*_):
        return Outcome(Verdict.TRANSIENT, "554", "relay access denied")

    channel.answer, sender = refuse, Sender(runtime, channel)
    for recipient in (3, 4):
        await deliveries.add(hashes=AddressHashes(1, 2, recipient))
        await attempt_once(runtime, sender, await find_due(runtime))
    async with runtime.database.autocommit() as connection:
        stored = json.loads(await connection.scalar(text("SELECT CAST(failures AS text) FROM destination_health")))
    assert [one["traits"] for one in stored] == [[1, 2, 3], [1, 2, 4]]
    assert stored[0]["words"] == stored[1]["words"] is not None
    assert (
        " ".join(sorted(stored[0]))
        == "asked_seconds cause code id last number probe spent strikes traits verdict words"
    )
