"""The choices that a recipient can make on the page that an unsubscribe link leads to."""

from pydantic import BaseModel, TypeAdapter

from postroom.commands import DEFAULT_TENANT
from postroom.enums import Category


class CategoryChoice(BaseModel, frozen=True):
    address: str
    category: Category
    on: bool
    message_id: int
    tenant: str = DEFAULT_TENANT


class ChannelChoice(BaseModel, frozen=True):
    address: str
    topic: str
    channel: str
    on: bool
    tenant: str = DEFAULT_TENANT


RecipientChoice = CategoryChoice | ChannelChoice
"""The page stores a choice in the webhook inbox as this JSON."""
read_choice = TypeAdapter[RecipientChoice](RecipientChoice).validate_json
