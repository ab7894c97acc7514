"""Users, with all that decides what they get."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, time
from zoneinfo import ZoneInfo

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.notifications.topics import DigestPeriod, Topic
from postroom_dispatcher.jobs.clock import quiet_until

_LOCK = text("""
    SELECT user_id, email, locale, time_zone, quiet_start, quiet_end, addresses FROM notification_user
    WHERE user_id = ANY (:ids) ORDER BY user_id FOR NO KEY UPDATE
""")
_PREFERENCES = text("""
    SELECT user_id, topic, channels, digest FROM topic_preference WHERE user_id = ANY (:ids) AND topic = ANY (:topics)
""")
_DEVICES = text("SELECT user_id, id, app FROM push_device WHERE user_id = ANY (:ids) AND disabled_at IS NULL")
_NOW = text("SELECT clock_timestamp()")


@dataclass(slots=True)
class Person:
    user_id: str
    email: str | None
    locale: str | None
    time_zone: str | None
    quiet_start: time | None
    quiet_end: time | None
    addresses: Mapping[str, str]
    devices: list[tuple[int, str]] = field(default_factory=list)
    """The id and the app of each that is alive."""
    choices: dict[str, Mapping[str, bool]] = field(default_factory=dict)
    digests: dict[str, str | None] = field(default_factory=dict)

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone or "UTC")

    def why_unwanted(self, topic: Topic, channel: str) -> str | None:
        choices = self.choices.get(topic.name, {})
        if topic.uses(channel, choices):
            return None
        return "The user turned it off." if channel in choices else "Not a default of the topic, and not turned on."

    def digest_period(self, topic: Topic) -> DigestPeriod:
        return topic.digest_for(self.digests.get(topic.name))

    def quiet_until(self, now: datetime) -> datetime | None:
        if self.quiet_start is None or self.quiet_end is None:
            return None
        return quiet_until(now, self.zone, self.quiet_start, self.quiet_end)


async def lock_people(
    connection: AsyncConnection, user_ids: Collection[str], topics: Collection[str]
) -> tuple[dict[str, Person], datetime]:
    """Those in the directory, and the time once they are locked. Nobody else decides for them until the commit."""
    values = {"ids": list(user_ids), "topics": list(topics)}
    people = {row[0]: Person(*row) for row in (await connection.execute(_LOCK, values)).all()}
    values["ids"] = list(people)
    for user_id, topic, channels, digest in (await connection.execute(_PREFERENCES, values)).all():
        people[user_id].choices[topic], people[user_id].digests[topic] = channels, digest
    for user_id, device_id, app in (await connection.execute(_DEVICES, values)).all():
        people[user_id].devices.append((device_id, app))
    return people, (await connection.execute(_NOW)).scalar_one()
