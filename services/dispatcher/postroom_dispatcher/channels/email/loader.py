"""Loads stored mail for an attempt, and checks again which recipients may get it and that the provider may carry it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Row, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.addresses import Mailbox
from postroom.enums import Category
from postroom_core.accounts.account import EMAIL
from postroom_core.attachments.settings import StorageAwayError, StorageRefusedError
from postroom_core.attachments.store import AttachmentStore
from postroom_core.delivery.channel import Finish, Postpone
from postroom_core.delivery.model import State
from postroom_core.delivery.retries import EngineSettings
from postroom_core.email.content import ContentSealer, EmailContent
from postroom_core.email.provider import Provider
from postroom_core.email.routing import RoutingFacts, may_carry
from postroom_core.email.tokens import TokenSigner
from postroom_core.mime.mail import File, Mail
from postroom_core.notifications.channel_decisions import NOT_ALLOWED_IN_STAGING
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.resources import Runtime
from postroom_core.suppressions.blocklist import Blocklist, SuppressionMatches
from postroom_dispatcher.channels.email.bounce_tokens import with_bounce_tokens
from postroom_dispatcher.channels.email.prepared_mail import PreparedMail
from postroom_dispatcher.channels.email.relaying import as_relayed
from postroom_dispatcher.channels.last_check import LastCheck
from postroom_dispatcher.channels.staging import Staging

LONGEST_POSTPONEMENT_SECONDS = 15
# This is the stored size, which is about a quarter of the size that is sent.
SMALL_BYTES = 32_768
_REACHED = ("SENT", "DELIVERED", "BOUNCED", "COMPLAINED")

# It returns one row for each recipient. Only a message's first row holds the content.
_LOAD = text("""
    SELECT message.id, delivery.destination, message.category, message.classified, message.rfc_message_id,
           message.sender, message.encoded_bytes, message.needs_mime, message.other_sender_domains,
           message.tenant, recipient.position, recipient.address, recipient.status,
           (SELECT sealed FROM email_content
            WHERE message_id = message.id AND recipient.position = 0 AND length(sealed) <= :most_bytes) AS sealed,
           (SELECT true FROM notification_mail WHERE message_id = message.id) AS for_user
    FROM delivery
    JOIN email_message AS message ON message.id = delivery.id
    JOIN email_recipient AS recipient ON recipient.message_id = delivery.id
    WHERE delivery.id = ANY (:ids) AND message.id = ANY (:ids) AND recipient.message_id = ANY (:ids)
      AND delivery.state || '' = 'WAITING'
    ORDER BY message.id, recipient.position
""")


class Loader:
    def __init__(self, runtime: Runtime) -> None:
        self._staging = runtime.settings(Staging)
        self._postponed = Postpone(min(runtime.settings(EngineSettings).probe_seconds, LONGEST_POSTPONEMENT_SECONDS))
        self._last_check = LastCheck(runtime)
        self._sealer = ContentSealer(runtime.keyring)
        self._signer = TokenSigner(runtime.keyring)
        self._blocklist = Blocklist(runtime)
        self._attachments = AttachmentStore(runtime)

    async def load(
        self, connection: AsyncConnection, ids: Sequence[int], provider: Provider, *, only_small: bool = False
    ) -> dict[int, PreparedMail | Finish | Postpone]:
        messages: dict[int, list[Row[Any]]] = defaultdict(list)
        most_bytes = SMALL_BYTES if only_small else 2**31 - 1
        for row in (await connection.execute(_LOAD, {"ids": ids, "most_bytes": most_bytes})).all():
            messages[row.id].append(row)
        for_users = [message_id for message_id, rows in messages.items() if rows[0].for_user]
        withheld = await self._last_check.withheld(connection, EMAIL, for_users)
        loaded: dict[int, PreparedMail | Finish | Postpone] = {}
        contents = {}
        for message_id, (first, *_) in messages.items():
            if message_id in withheld:
                loaded[message_id] = withheld[message_id]
            elif not may_carry(provider, RoutingFacts.of(first.destination, first)):
                loaded[message_id] = self._postponed
            elif first.sealed is not None:
                content = self._sealer.open(first.sealed, message_id)
                if not only_small or _is_small(content):
                    contents[message_id] = content
        if not contents:
            return loaded
        files = await self._load_files(connection, [id for id, one in contents.items() if one.has_attachments])
        pending = [(row.tenant, row.address) for id in contents for row in messages[id] if row.status is None]
        blocked = await self._blocklist.look_up(connection, pending)
        for message_id, content in contents.items():
            if content.has_attachments and files is None:
                loaded[message_id] = self._postponed
            else:
                own_files = files.get(message_id, []) if files else []
                loaded[message_id] = self._prepare(messages[message_id], content, own_files, provider, blocked)
        return loaded

    async def _load_files(self, connection: AsyncConnection, ids: Sequence[int]) -> Mapping[int, list[bytes]] | None:
        try:
            return await self._attachments.load(connection, ids) if ids else {}
        except StorageAwayError as error:
            if isinstance(error, StorageRefusedError) and len(ids) > 1:
                # The refusal may concern one file. Raising makes the engine split the batch until it finds that mail.
                raise
            log.warning("attachment_storage_away", **describe_error(error))
            return None

    def why_dropped(self, address: str, category: Category, tenant: str, blocked: SuppressionMatches) -> str | None:
        if reason := blocked.reason(address, category, tenant):
            return reason
        return None if self._staging.envelope_address(address) else NOT_ALLOWED_IN_STAGING

    def _prepare(
        self,
        rows: Sequence[Row[Any]],
        content: EmailContent,
        files: Sequence[bytes],
        provider: Provider,
        blocked: SuppressionMatches,
    ) -> PreparedMail | Finish:
        message, category = rows[0], Category(rows[0].category)
        pending, dropped, redirected = {}, {}, False
        for row in rows:
            if row.status is not None:
                continue
            if reason := self.why_dropped(row.address, category, row.tenant, blocked):
                dropped[row.position] = reason
            else:
                pending[row.position] = self._staging.envelope_address(row.address) or row.address
                redirected |= pending[row.position] != row.address
        partly_sent = any(row.status in _REACHED for row in rows)
        if not pending:
            return Finish(State.SENT if partly_sent else State.SUPPRESSED)
        recipients = tuple(dict.fromkeys(pending.values()))
        private = message.classified or category is Category.SECURITY
        # Click tracking would send a sign-in link through the provider's redirect server, or break a signature.
        untracked = private or message.needs_mime
        headers, attached = content.headers, tuple[File, ...]()
        if not content.submission:
            if "Auto-Submitted" not in dict(headers):
                headers = (("Auto-Submitted", "auto-generated"), *headers)
            headers = (("X-Postroom-Id", str(message.id)), *headers)
            labelled = zip(content.files, files, strict=True)
            attached = tuple(File(one.filename, one.content_type, data, one.content_id) for one, data in labelled)
        mail = Mail(
            id=str(message.id),
            rfc_message_id=message.rfc_message_id,
            date=content.date,
            sender=content.sender,
            recipients=recipients,
            to=content.to,
            cc=content.cc,
            bcc=content.bcc,
            reply_to=content.reply_to,
            subject=content.subject,
            text=content.text,
            html=content.html,
            calendar=content.calendar,
            headers=headers,
            files=attached,
            track_opens=provider.track_opens and not untracked,
            track_clicks=provider.track_clicks and not untracked,
            forbid_tracking=untracked,
        )
        if content.submission:
            mail = as_relayed(mail, content, files, provider, RoutingFacts.of(message.destination, message))
            mail = replace(mail, headers=(("X-Postroom-Id", mail.id), *mail.headers))
        if redirected:
            headers = (*mail.headers, ("X-Postroom-Original-To", ", ".join(row.address for row in rows)))
            mail = replace(mail, headers=headers, to=tuple(map(Mailbox, recipients)), cc=(), bcc=())
        positions = {row.address: row.position for row in rows if pending.get(row.position) == row.address}
        mail = with_bounce_tokens(mail, provider, positions, self._signer)
        return PreparedMail(message.id, mail, provider, pending, dropped, partly_sent, private)

    async def close(self) -> None:
        await self._attachments.close()


def _is_small(content: EmailContent) -> bool:
    size = len(content.text) + len(content.html or "") + (len(content.mime.body) if content.mime else 0)
    return not content.has_attachments and size <= 4 * SMALL_BYTES
