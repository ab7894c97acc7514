"""Operations on the conversation that a sent or a received mail is part of."""

import time
from dataclasses import dataclass

from postroom.errors import ConflictError, NotFoundError
from postroom.inbound import InboundMessage
from postroom.messages import MessageSummary
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin import inbound_content, messages
from postroom_core.admin.operation import Reach, requires
from postroom_core.email.search import MessageFilter, find_message_ids, get_summaries
from postroom_core.inbound.conversations import find_conversation
from postroom_core.inbound.search import inbound_of, select_inbound
from postroom_core.runtime.byte_limit import NoRoomError
from postroom_core.runtime.resources import Runtime
from postroom_schema.tables.inbound import inbound_message

MAX_TEXT_LENGTH = 20_000
READ_SECONDS = 15

Mail = MessageSummary | InboundMessage


@dataclass(frozen=True, slots=True)
class Conversation:
    mails: list[Mail]
    """Oldest first. The mail that was asked for is among them."""
    is_cut: bool
    """Whether it has more mail than this."""


@dataclass(frozen=True, slots=True)
class MailText:
    subject: str = ""
    own: str = ""
    """What its writer added."""
    with_quote: str | None = None
    attachments: int = 0
    notes: tuple[str, ...] = ()
    """Why the text is missing, or is not the whole of it."""


@requires(Permission.VIEW, to="look up mail", reach=Reach.TENANTS)
async def get(runtime: Runtime, caller: Caller, id: int) -> Conversation:
    """`id` is that of a sent or of a received mail."""
    visible = caller.visibility
    async with runtime.database.autocommit() as connection:
        is_received = await connection.scalar(select_inbound(visible).where(inbound_message.c.id == id))
        if not (is_received or await find_message_ids(connection, visible, MessageFilter(id=id))):
            raise NotFoundError(f"there is no mail {id}")
        ids, is_cut = await find_conversation(connection, visible, id)
        received = await connection.execute(select_inbound(visible).where(inbound_message.c.id.in_(ids)))
        mails: list[Mail] = [*map(inbound_of, received), *await get_summaries(connection, ids, None)]
    return Conversation(sorted(mails, key=lambda mail: int(mail.id)), is_cut)


@requires(Permission.ADMIN, to="read a conversation", reach=Reach.TENANTS)
async def read(runtime: Runtime, caller: Caller, id: int) -> tuple[Conversation, dict[str, MailText]]:
    """Also returns each mail's text, by its id. Each is audited as a read of that mail."""
    conversation, texts = await get(runtime, caller, id), {}
    deadline = time.monotonic() + READ_SECONDS
    # The smallest come first, so that one costly mail does not use up the time of the others.
    for mail in sorted(conversation.mails, key=lambda one: one.size if isinstance(one, InboundMessage) else 0):
        try:
            if time.monotonic() > deadline:
                raise NoRoomError("the other mails took too long to read, so open this one on its own page")
            texts[mail.id] = await _read_text(runtime, caller, mail)
        except (ConflictError, NotFoundError, NoRoomError) as error:
            texts[mail.id] = MailText(notes=(str(error),))
    return conversation, texts


async def _read_text(runtime: Runtime, caller: Caller, mail: Mail) -> MailText:
    if isinstance(mail, InboundMessage):
        body = await inbound_content.read_body(runtime, caller, int(mail.id))
        subject, own, whole, files, notes = body.subject, body.reply_text, body.text, body.attachments, body.problems
        attachments = len(files)
    else:
        sent = await messages.read_body(runtime, caller, int(mail.id))
        subject, own, whole, attachments = sent.subject, sent.text, sent.text, len(sent.files)
        notes = ["it has only HTML, which its own page shows"] if sent.html and not sent.text else []
    if max(len(own), len(whole)) > MAX_TEXT_LENGTH:
        notes = [*notes, f"only the first {MAX_TEXT_LENGTH:,} characters are shown here"]
    with_quote = whole[:MAX_TEXT_LENGTH] if whole.strip() != own.strip() else None
    return MailText(subject, own[:MAX_TEXT_LENGTH], with_quote, attachments, tuple(notes))
