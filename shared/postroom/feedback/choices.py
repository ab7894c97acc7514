"""What a recipient can choose on the page that an unsubscribe link leads to."""

from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel, TypeAdapter
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.choices import Category
from postroom.notifications.channels import EMAIL, IN_APP, PUSH
from postroom.notifications.directory import users_with_address
from postroom.notifications.preferences import PreferenceChanges, TopicChoice, change_preferences, get_preferences
from postroom.results import Refusal

# The others lead to systems, not to the person who holds the link.
PERSONAL_CHANNELS = (EMAIL, IN_APP, PUSH)
# Of those who share a mailbox. A choice holds for all of them.
MAX_USERS_SHOWN = 20


class CategoryChoice(BaseModel, frozen=True):
    address: str
    category: Category
    on: bool
    message_id: int


class ChannelChoice(BaseModel, frozen=True):
    address: str
    topic: str
    channel: str
    on: bool


RecipientChoice = CategoryChoice | ChannelChoice
"""The payload of a post from the page."""
read_choice = TypeAdapter[RecipientChoice](RecipientChoice).validate_json


@dataclass(frozen=True, slots=True)
class OfferedTopic:
    label: str
    category: Category
    channels: dict[str, bool]
    """Whether each is on."""


async def offered_topics(connection: AsyncConnection, address: str) -> dict[str, OfferedTopic]:
    """For the users who have this address: the channels that reach them, and those that they have turned off.

    A link travels with a forwarded mail, so it reaches no mandatory, account or security topic.
    """
    offered: dict[str, OfferedTopic] = {}
    for user_id in (await users_with_address(connection, address))[:MAX_USERS_SHOWN]:
        for name, topic in (await get_preferences(connection, user_id)).topics.items():
            for channel in PERSONAL_CHANNELS if (category := Category(topic.category)).optional else ():
                if (own := topic.channels[channel]).enabled or own.chosen is not None:
                    channels = offered.setdefault(name, OfferedTopic(topic.label, category, {})).channels
                    channels[channel] = channels.get(channel, False) or own.enabled
    return offered


async def apply_channel_choice(connection: AsyncConnection, choice: ChannelChoice) -> None:
    changes = PreferenceChanges(topics={choice.topic: TopicChoice(channels={choice.channel: choice.on})})
    for user_id in await users_with_address(connection, choice.address):
        # The topic has been retired, or made mandatory, since the page was shown.
        with suppress(Refusal):
            await change_preferences(connection, user_id, changes)
