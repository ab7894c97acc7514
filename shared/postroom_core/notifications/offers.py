"""The topics that the page behind an unsubscribe link may show and change.

A topic's name can say something about a person, and whoever reads the mailbox holds the link.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Category
from postroom_core.notifications.channels import EMAIL, IN_APP, PUSH
from postroom_core.notifications.directory import users_with_address
from postroom_core.notifications.topics import load_topics
from postroom_core.runtime.addresses import address_key

# The others lead to systems, not to the person who holds the link.
PERSONAL_CHANNELS = (EMAIL, IN_APP, PUSH)

_NOTE_RECEIVED = text("""
    INSERT INTO received_topic (user_id, topic)
    SELECT * FROM unnest(CAST(:users AS text[]), CAST(:topics AS text[])) ON CONFLICT DO NOTHING
""")
_OWN_TOPICS = text("""
    SELECT topic, coalesce(channels, '{}')
    FROM (SELECT topic FROM received_topic WHERE user_id = :user_id) AS received
    FULL JOIN (SELECT * FROM topic_preference WHERE user_id = :user_id) AS chosen USING (topic)
    WHERE received.topic IS NOT NULL OR subscribed OR digest IS NOT NULL OR channels <> '{}'
""")
# Mail that still waits, was withheld, or went to an earlier address of the user has not come to this mailbox.
_MAILED = """
    SELECT user_id, topic FROM notification_user JOIN received_topic AS received USING (user_id), LATERAL (
        SELECT FROM notification_mail AS mail JOIN email_recipient USING (message_id) JOIN delivery ON id = message_id
        WHERE mail.user_id = received.user_id AND mail.topic = received.topic AND address_key = :key AND state = 'SENT'
        LIMIT 1
    ) AS sent
    WHERE address_key = :key
"""
_MAILED_TOPICS = text(f"""
    SELECT DISTINCT topic, coalesce(channels, '{{}}')
    FROM ({_MAILED}) AS mailed LEFT JOIN topic_preference USING (user_id, topic)
""")
_MAILED_USERS = text(f"SELECT user_id FROM ({_MAILED}) AS mailed WHERE topic = :topic ORDER BY user_id")


@dataclass(frozen=True, slots=True)
class OfferedTopic:
    label: str
    category: Category
    channels: dict[str, bool]
    """Whether each is on."""


async def note_received(connection: AsyncConnection, received: Collection[tuple[str, str]]) -> None:
    """Takes pairs of a user id and a topic."""
    if received:
        users, topics = zip(*received, strict=True)
        await connection.execute(_NOTE_RECEIVED, {"users": users, "topics": topics})


async def offered_topics(connection: AsyncConnection, address: str) -> dict[str, OfferedTopic]:
    """The topics that have reached the user with this address, or that they have set.

    Users who share an address may be different people, so they are shown only what has come to that mailbox.
    A link travels with a forwarded mail, so it reaches no mandatory, account or security topic.
    """
    users = await users_with_address(connection, address)
    if not users:
        return {}
    if len(users) == 1:
        rows = await connection.execute(_OWN_TOPICS, {"user_id": users[0]})
    else:
        rows = await connection.execute(_MAILED_TOPICS, {"key": address_key(address)})
    shown = PERSONAL_CHANNELS if len(users) == 1 else (EMAIL,)
    topics = await load_topics(connection)
    offered: dict[str, OfferedTopic] = {}
    for name, choices in rows:
        topic = topics.get(name)
        if topic is None or not topic.mail_category.optional:
            continue
        for channel in shown:
            if (on := topic.uses(channel, choices)) or channel in choices:
                channels = offered.setdefault(name, OfferedTopic(topic.title, topic.mail_category, {})).channels
                channels[channel] = channels.get(channel, False) or on
    return dict(sorted(offered.items()))


async def users_choosing(connection: AsyncConnection, address: str, topic: str) -> Sequence[str]:
    """Those for whom a choice on the page holds. Of users who share the address, those who were mailed the topic."""
    users = await users_with_address(connection, address)
    if len(users) <= 1:
        return users
    return (await connection.scalars(_MAILED_USERS, {"key": address_key(address), "topic": topic})).all()
