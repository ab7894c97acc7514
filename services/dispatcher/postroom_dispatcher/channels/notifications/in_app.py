"""The channel that puts notifications into users' inboxes."""

from collections.abc import Mapping, Sequence

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.delivery.channel import Settled
from postroom.delivery.outcome import Outcome, Verdict
from postroom.delivery.states import State
from postroom.notifications.channels import IN_APP
from postroom.notifications.inbox import add_to_inboxes
from postroom_dispatcher.channels.notifications.database_work import DatabaseChannel


class InAppChannel(DatabaseChannel[int]):
    """An item appears in the transaction that marks its delivery sent, so it appears exactly once."""

    name = IN_APP

    async def prepare(self, connection: AsyncConnection, ids: Sequence[int], destination: str) -> Mapping[int, int]:
        return {id: id for id in ids}

    async def send(self, parcel: int) -> Outcome:
        return Outcome(Verdict.ACCEPTED)

    async def record(self, connection: AsyncConnection, settled: Sequence[Settled[int]]) -> None:
        if sent := [one.id for one in settled if one.state is State.SENT]:
            await add_to_inboxes(connection, sent)
