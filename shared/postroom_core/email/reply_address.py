"""Gives a mail the signed Reply-To address by which its replies are recognised."""

from dataclasses import replace

from postroom.addresses import Mailbox
from postroom.commands import Email
from postroom.enums import Category
from postroom_core.email.content import EmailContent
from postroom_core.email.rows import MessageRow
from postroom_core.email.tokens import Purpose, Token, TokenSigner
from postroom_core.mime.header_encoding import encode_mailboxes


def wants_replies(email: Email, category: Category) -> bool:
    if email.track_replies is not None:
        return email.track_replies
    about_a_record = category is Category.NOTIFICATION and email.linked_record is not None
    return (about_a_record or email.in_reply_to is not None) and not email.reply_to


def with_reply_address(
    content: EmailContent, row: MessageRow, recipients: int, domain: str | None, signer: TokenSigner
) -> EmailContent:
    """The address is stored with the mail, so a fallback sends the same one.

    A resent mail's earlier address is replaced. Only such a mail may come without a `domain`, and then keeps its own.
    """
    others = content.reply_to[1:] if content.tracks_replies else content.reply_to
    token = Token.of(Purpose.REPLY, row.id, row.rfc_message_id, 0 if recipients == 1 else None)
    address = signer.address(token, domain or content.reply_to[0].domain)
    reply_to = (Mailbox(address, content.sender.name), *others)
    mime = content.mime and content.mime.with_headers([("Reply-To", encode_mailboxes(reply_to))])
    return replace(content, reply_to=reply_to, tracks_replies=True, mime=mime)
