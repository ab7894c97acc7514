"""Received mail as operators and producers see it. Only `InboundBody` holds content."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from postroom.addresses import Mailbox
from postroom.enums import Choice


class InboundStatus(Choice):
    NEW = "NEW"
    """It is stored, and the inbox processor has yet to read it."""
    ROUTED = "ROUTED"
    UNMATCHED = "UNMATCHED"
    """It waits for an operator to route or reject it."""
    REJECTED = "REJECTED"


class InboundMessage(BaseModel, frozen=True, coerce_numbers_to_str=True):
    id: str
    status: InboundStatus
    reason: str | None = Field(description="Why it is UNMATCHED or REJECTED.")
    kind: str | None = Field(description="mail, auto_reply, bounce, delay, delivery or complaint; null if unread.")
    message_id: str | None = Field(description="The sent mail that it answers.")
    linked_record: dict[str, str] | None
    route: str | None
    matched_by: str | None = Field(description="token, headers, route or operator")
    producer: str | None = Field(description="The producer that may read it once it is ROUTED.")
    route_producer: str | None = Field(description="The producer of its route, which may read it too.")
    tenant: str | None = Field(description="Null while no message or route says whose it is.")
    sender: str | None = Field(description="The address in From.")
    sender_verified: bool = Field(description="Whether a trusted server found that the domain in From sent it.")
    source: str = Field(description="An entry of `inbound`, or the listener's protocol.")
    size: int = Field(description="The bytes that are stored.")
    incomplete: bool = Field(description="Whether only a part of it could be stored, such as its headers.")
    received_at: datetime
    decided_at: datetime | None = Field(description="When it was routed or rejected.")
    has_content: bool = Field(description="False once its content has been deleted.")

    @property
    def readers(self) -> list[str]:
        """The producers that may read it once it is ROUTED."""
        return list(dict.fromkeys(filter(None, (self.producer, self.route_producer))))


class InboundAttachment(BaseModel, frozen=True, from_attributes=True):
    position: int
    filename: str = Field(description="The sender chose it, so never use it as a path.")
    content_type: str = Field(description="What the sender claims.")
    content_id: str | None = Field(description="What a `cid:` link in the HTML calls it.")
    size: int


class InboundBody(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True)

    subject: str
    from_: Mailbox | None = Field(validation_alias="from", serialization_alias="from")
    to: list[Mailbox]
    cc: list[Mailbox]
    reply_to: list[Mailbox]
    delivered_to: str | None = Field(description="The recipient in the envelope, which no header need name.")
    date: datetime | None = Field(description="What the sender's Date header claims.")
    rfc_message_id: str | None
    text: str = Field(description="If the mail has only HTML, this is made from it.")
    reply_text: str = Field(description="The text without the mail that it quotes.")
    html: str | None = Field(description="It is sanitised, and loads nothing remote.")
    attachments: list[InboundAttachment]
    problems: list[str] = Field(description="Why this may differ from what the sender meant.")
