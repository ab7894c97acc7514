"""The `email.send` command, as producers write it."""

import binascii
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, StrictInt

from postroom.choices import Category

MAX_RECIPIENTS = 50
MAX_ATTACHMENTS = 100
MAX_KEY_LENGTH = 500

Name = Annotated[str, Field(min_length=1, max_length=200)]
IdempotencyKey = Annotated[str, Field(min_length=1, max_length=MAX_KEY_LENGTH)]


def _decode_base64(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return binascii.a2b_base64("".join(value.split()), strict_mode=True)
    except ValueError:
        raise ValueError("must be base64") from None


def _refuse_timestamps(value: object) -> object:
    # pydantic would read 20270314 as seconds since 1970.
    if (isinstance(value, str) and value[4:5] == "-") or hasattr(value, "tzinfo"):
        return value
    raise ValueError("must be an ISO 8601 time with an offset, such as 2027-03-14T09:00:00+05:30")


Moment = Annotated[AwareDatetime, BeforeValidator(_refuse_timestamps)]


class CommandPart(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class NamedAddress(CommandPart):
    name: str | None = None
    address: str


class Attachment(CommandPart):
    filename: Annotated[str, Field(min_length=1, max_length=255)]
    content_type: Name | None = Field(None, description="Guessed from the file name when left out.")
    content: Annotated[
        bytes,
        BeforeValidator(_decode_base64),
        PlainSerializer(lambda data: binascii.b2a_base64(data, newline=False).decode(), when_used="json"),
    ] = Field(description="Base64 in JSON; raw bytes in Python.")
    content_id: Name | None = Field(None, description="Makes it an inline part, for `cid:` links in the HTML.")


class LinkedRecord(CommandPart):
    """What the mail is about."""

    table: Name
    id: Name | StrictInt


Mailboxes = str | NamedAddress | list[str | NamedAddress]


class Email(CommandPart):
    """One mail: a `template` with `variables`, or a `subject` with `markdown`, `html` and/or `text`."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    to: Mailboxes = []
    cc: Mailboxes = []
    bcc: Mailboxes = []
    reply_to: Mailboxes = []
    from_: str | NamedAddress | None = Field(None, validation_alias="from", serialization_alias="from")

    template: Name | None = None
    variables: dict[str, Any] = {}
    locale: Name | None = None
    brand: Name | None = None
    template_version: Annotated[StrictInt, Field(ge=1, lt=2**31)] | None = None

    subject: Annotated[str, Field(max_length=2000)] | None = None
    markdown: str | None = None
    html: str | None = None
    text: str | None = None

    category: Category | None = Field(None, description="The template's, else TRANSACTIONAL.")
    provider: Name | None = None
    headers: dict[str, str] = {}
    attachments: Annotated[list[Attachment], Field(max_length=MAX_ATTACHMENTS)] = []

    send_after: Moment | None = None
    expires_at: Moment | None = None
    idempotency_key: IdempotencyKey | None = Field(None, description="Unique per producer.")
    linked_record: LinkedRecord | None = None
    source: Name | None = Field(None, description="Which process sent it.")
