"""The choices that a recipient can make on the page that an unsubscribe link leads to."""

from contextlib import suppress

from pydantic import BaseModel, TypeAdapter
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Category
from postroom.results import Refusal
from postroom_core.notifications.preferences import PreferenceChanges, TopicChoice, change_preferences
from postroom_core.notifications.unsubscribe_page import users_affected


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
"""The page stores a choice in the webhook inbox as this JSON."""
read_choice = TypeAdapter[RecipientChoice](RecipientChoice).validate_json


async def apply_channel_choice(connection: AsyncConnection, choice: ChannelChoice) -> None:
    changes = PreferenceChanges(topics={choice.topic: TopicChoice(channels={choice.channel: choice.on})})
    for user_id in await users_affected(connection, choice.address, choice.topic):
        # The change is refused if the topic has been retired, or made mandatory, since the page was shown.
        with suppress(Refusal):
            await change_preferences(connection, user_id, changes)
