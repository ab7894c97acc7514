"""The inbox as a channel of the delivery engine, which gives it claims, leases and retries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.broker.topology import INBOX_CHANNEL
from postroom_core.delivery.channel import Channel, Destination
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.retries import RetryPolicy
from postroom_core.inbound.webhook_inbox import INBOX_DESTINATION
from postroom_core.runtime.group_commit import GroupCommitter
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.loops import retry_while_database_down
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import CommaSeparated, Settings
from postroom_inbox_processor.matcher import NOT_YET_RECORDED
from postroom_inbox_processor.processor import Processor
from postroom_inbox_processor.reports import TOO_LARGE, UNREADABLE

TRIES = 6
ROWS_AT_ONCE = 500
# A large payload counts as several rows, which keeps a group to a few megabytes.
BYTES_PER_PLACE = 4096
OUTAGE_PATIENCE_SECONDS = 600

_SIZES = text("SELECT id, length(sealed_payload) FROM email_webhook_inbox WHERE id = ANY (:ids)")


class InboxSettings(Settings, frozen=True):
    # In all they outlast the longest send, whose record an early event may be waiting for.
    inbox_retry_seconds: Annotated[
        tuple[Annotated[float, Field(ge=0, le=86400)], ...], CommaSeparated, Field(min_length=1)
    ] = (2, 30, 120, 600, 1800)


@dataclass(frozen=True, slots=True)
class Row:
    id: int
    size: int | None
    """None when the payload has been deleted."""


class InboxChannel(Channel[Row]):
    name = INBOX_CHANNEL

    def __init__(self, runtime: Runtime) -> None:
        waits = runtime.settings(InboxSettings).inbox_retry_seconds
        self.retry_policy = RetryPolicy(retry_seconds=list(waits), max_attempts=TRIES)
        self._stopping = runtime.stopping
        self._grouper = GroupCommitter(Processor(runtime).process, limit=ROWS_AT_ONCE)

    async def destinations(self, connection: AsyncConnection) -> Mapping[str, Destination]:
        return {INBOX_DESTINATION: Destination(INBOX_DESTINATION, ROWS_AT_ONCE, tracks_health=False)}

    async def prepare(self, connection: AsyncConnection, ids: Sequence[int], destination: str) -> Mapping[int, Row]:
        return {id: Row(id, size) for id, size in await connection.execute(_SIZES, {"ids": ids})}

    async def send(self, parcel: Row) -> Outcome:
        if parcel.size is None:
            return Outcome(Verdict.PERMANENT, "payload_deleted", "the payload was deleted before it was read")
        places = 1 + parcel.size // BYTES_PER_PLACE
        try:
            entry = await retry_while_database_down(
                lambda: self._grouper.submit(parcel.id, places),
                give_up=lambda waited: self._stopping.is_set() or waited > OUTAGE_PATIENCE_SECONDS,
            )
        except Exception as error:
            failure = describe_error(error)
            log.error("inbox_entry_failed", delivery_id=parcel.id, **failure)
            return Outcome(Verdict.TRANSIENT, failure["error"], failure.get("reason", ""))
        if entry.left_out[NOT_YET_RECORDED]:
            return Outcome(Verdict.TRANSIENT, "send_not_recorded", "it may be about a send that is still running")
        if entry.left_out[TOO_LARGE]:
            return Outcome(Verdict.PERMANENT, "too_large", f"it holds something {TOO_LARGE}")
        if entry.left_out[UNREADABLE]:
            return Outcome(Verdict.PERMANENT, "unreadable", f"it holds something that is no {entry.kind} event")
        return Outcome(Verdict.ACCEPTED)
