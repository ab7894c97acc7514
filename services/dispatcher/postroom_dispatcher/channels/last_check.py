"""Asks, just before each attempt, whether a user's delivery may still go. Hours may have passed since its fan-out."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.config.changes import Snapshot
from postroom_core.delivery.channel import DeliveryResult, Finish
from postroom_core.delivery.states import State
from postroom_core.notifications.channels import EMAIL, IN_APP
from postroom_core.notifications.topics import Topic, load_topics
from postroom_core.notifications.withheld import NOT_ALLOWED_IN_STAGING, TOPIC_TURNED_OFF, USER_ERASED
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.channels.staging import Staging

# Subqueries, since a join that was planned while the directory was small could read all of it for each batch.
_CHOICES = """
    SELECT {id} AS id, topic, user_id, (SELECT email FROM notification_user WHERE user_id = own.user_id),
           (SELECT channels FROM topic_preference WHERE user_id = own.user_id AND topic = own.topic)
    FROM {table} AS own WHERE {id} = ANY (:ids)
"""
_OF_MAIL = text(_CHOICES.format(table="notification_mail", id="message_id"))
_OF_MESSAGES = text(_CHOICES.format(table="notification_message", id="id"))
_RECORD = text("""
    UPDATE notification_message SET withheld = new.reason
    FROM unnest(CAST(:ids AS bigint[]), CAST(:reasons AS text[])) AS new (id, reason)
    WHERE notification_message.id = ANY (:ids) AND notification_message.id = new.id
""")


async def _all_topics(connection: AsyncConnection) -> dict[str, Topic]:
    return await load_topics(connection, with_retired=True)


class LastCheck:
    def __init__(self, runtime: Runtime) -> None:
        self._topics = Snapshot(_all_topics)
        self._staging = runtime.settings(Staging)

    async def withheld(self, connection: AsyncConnection, channel: str, ids: Sequence[int]) -> dict[int, Finish]:
        """Those of `ids` that must not go."""
        if not ids:
            return {}
        topics = await self._topics.current(connection)
        rows = await connection.execute(_OF_MAIL if channel == EMAIL else _OF_MESSAGES, {"ids": ids})
        reasons = {row.id: self._reason(topics[row.topic], channel, row) for row in rows}
        return {id: Finish(State.SUPPRESSED, reason) for id, reason in reasons.items() if reason}

    def _reason(self, topic: Topic, channel: str, row: Row[Any]) -> str | None:
        if row.user_id is None and not topic.is_locked(channel):
            return USER_ERASED
        if not topic.uses(channel, row.channels or {}):
            return TOPIC_TURNED_OFF
        # Mail is redirected or held back by its own addresses, and an inbox item stays in this system's database.
        if channel not in (EMAIL, IN_APP) and not self._staging.reaches(row.email):
            return NOT_ALLOWED_IN_STAGING
        return None


async def record_withheld(connection: AsyncConnection, settled: Sequence[DeliveryResult[Any]]) -> None:
    """For every channel but email, which keeps the reason with its recipient."""
    if reasons := {one.id: one.reason for one in settled if one.reason}:
        await connection.execute(_RECORD, {"ids": list(reasons), "reasons": list(reasons.values())})
