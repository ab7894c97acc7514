"""The channel that puts notifications into users' in-app inboxes."""

from collections.abc import Mapping, Sequence

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.channel import DeliveryResult, Finish
from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.notifications.channels import IN_APP
from postroom_core.notifications.in_app import add_in_app_items
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.channels.database import DatabaseChannel
from postroom_dispatcher.channels.last_check import LastCheck, record_withheld


class InAppChannel(DatabaseChannel[int]):
    """An item appears in the transaction that marks its delivery sent, so it appears exactly once."""

    name = IN_APP

    def __init__(self, runtime: Runtime) -> None:
        self._last_check = LastCheck(runtime)

    async def prepare(
        self, connection: AsyncConnection, ids: Sequence[int], destination: str
    ) -> Mapping[int, int | Finish]:
        withheld = await self._last_check.withheld(connection, IN_APP, ids)
        return {id: withheld.get(id, id) for id in ids}

    async def send(self, prepared: int) -> Outcome:
        return Outcome(Verdict.ACCEPTED)

    async def record(self, connection: AsyncConnection, results: Sequence[DeliveryResult[int]]) -> None:
        await record_withheld(connection, results)
        if sent := [one.id for one in results if one.state is State.SENT]:
            await add_in_app_items(connection, sent)
