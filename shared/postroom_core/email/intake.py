"""The `email.send` command: checked, rendered once and stored."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Category, Lane
from postroom.results import Reason, Refusal, Result, ResultStatus
from postroom_core.access.producers import Producer
from postroom_core.attachments.store import AttachmentStore
from postroom_core.config.changes import Snapshot
from postroom_core.delivery.states import State
from postroom_core.delivery.transitions import NewDelivery, reserve_ids
from postroom_core.email.content import ContentSealer, EmailContent
from postroom_core.email.envelope import readable_address_keys
from postroom_core.email.outbox import MessageRow, NewMessage, RecipientRow, add_messages, mail_traits, rfc_message_id
from postroom_core.email.provider_store import EMAIL_CHANNEL, load_providers
from postroom_core.email.validation import Checked, Rules
from postroom_core.events.status import StatusEvents
from postroom_core.intake.command import Command
from postroom_core.intake.handler import CommandHandler, GroupBudget
from postroom_core.runtime.addresses import parse_mailbox
from postroom_core.runtime.pacer import Pacer
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import NetworkSettings
from postroom_core.suppressions.blocklist import Blocklist, SuppressionMatches
from postroom_core.suppressions.unsubscribe import UnsubscribeLinks
from postroom_core.templates.library import Libraries
from postroom_core.templates.render_worker import NeedsWorkerError


def _rendered_bytes(checked: Checked) -> int:
    """As they lie in memory, where one emoji makes every character of a text take four bytes."""
    expansion, email = checked.design.expansion, checked.email
    texts = (expansion.text, expansion.html, email.calendar)
    return sum(map(sys.getsizeof, texts)) + sum(len(attachment.content) for attachment in email.attachments)


class EmailHandler(CommandHandler[NewMessage]):
    name = "email"

    def __init__(self, runtime: Runtime) -> None:
        self._has_public_url = runtime.settings(NetworkSettings).public_url is not None
        self._rules = Snapshot(self._load_rules)
        self._libraries = Libraries(runtime.keyring)
        self._blocklist = Blocklist(runtime)
        self._links = UnsubscribeLinks(runtime)
        self._sealer = ContentSealer(runtime.keyring)
        self._attachments = AttachmentStore(runtime)
        self._status_events = StatusEvents()

    async def _load_rules(self, connection: AsyncConnection) -> Rules:
        return Rules(await self._libraries.current(connection), await load_providers(connection), self._has_public_url)

    async def draft(
        self, connection: AsyncConnection, commands: Sequence[Command]
    ) -> list[NewMessage | Refusal | NeedsWorkerError]:
        rules = await self._rules.current(connection)
        checked: dict[Command, Checked] = {}
        drafts: dict[Command, NewMessage | Refusal | NeedsWorkerError] = {}
        budget, pacer = GroupBudget(), Pacer()
        for command in commands:
            try:
                checked[command] = await rules.check(connection, command)
                budget.rendered_bytes += _rendered_bytes(checked[command])
            except (Refusal, NeedsWorkerError) as problem:
                # Its traceback would keep all that was rendered for it.
                drafts[command] = problem.with_traceback(None)
            await pacer.pause()
            if budget.spent:
                break
        if checked:
            addresses = [recipient.address for one in checked.values() for recipient in one.addressing.recipients]
            blocked = await self._blocklist.look_up(connection, addresses)
            ids, now = await reserve_ids(connection, len(checked))
            pacer = Pacer()
            for message_id, (command, one) in zip(ids, checked.items(), strict=True):
                try:
                    drafts[command] = self._new_message(message_id, now, command, one, blocked)
                except Refusal as refusal:
                    drafts[command] = refusal
                await pacer.pause()
        return [drafts[command] for command in commands[: len(drafts)]]

    async def stage(self, drafts: Sequence[NewMessage]) -> None:
        for draft in drafts:
            if draft.attachments:
                draft.staged = [await self._attachments.stage(draft.id, draft.attachments)]

    def limit_violations(self, draft: NewMessage, limits: Producer) -> Iterable[Reason]:
        return limits.mail_problems(draft.row.template, draft.row.sender)

    async def store(self, connection: AsyncConnection, drafts: Sequence[NewMessage]) -> None:
        await add_messages(connection, drafts, self._status_events)
        if staged := [one for draft in drafts for one in draft.staged]:
            await self._attachments.save(connection, staged)

    async def discard(self, drafts: Sequence[NewMessage]) -> None:
        if staged := [one for draft in drafts for one in draft.staged]:
            await self._attachments.discard(staged)

    @staticmethod
    def address_keys(command: Command) -> list[str]:
        return readable_address_keys(command.fields)

    async def close(self) -> None:
        await self._attachments.close()

    def _render(self, message_id: int, now: datetime, checked: Checked) -> EmailContent:
        email, addressing, design, provider = checked.email, checked.addressing, checked.design, checked.provider
        headers = list(email.headers.items())
        unsubscribe_url = None
        if design.category.optional:
            brand = design.brand.name if design.brand else None
            unsubscribe_url = self._links.url(addressing.recipients[0].address, design.category, brand, message_id)
        if unsubscribe_url:
            headers.append(("List-Unsubscribe", f"<{unsubscribe_url}>"))
            headers.append(("List-Unsubscribe-Post", "List-Unsubscribe=One-Click"))
        rendered = design.render(unsubscribe_url)
        return EmailContent(
            date=max(now, email.send_after or now),
            sender=addressing.sender or provider.default_sender,
            to=tuple(addressing.shown["to"]),
            cc=tuple(addressing.shown["cc"]),
            bcc=tuple(addressing.shown["bcc"]),
            reply_to=addressing.reply_to or ((parse_mailbox(provider.reply_to),) if provider.reply_to else ()),
            subject=rendered.subject,
            text=rendered.text,
            html=rendered.html,
            calendar=email.calendar,
            headers=tuple(headers),
            files=checked.files,
            variables=rendered.snapshot,
        )

    def _new_message(
        self, message_id: int, now: datetime, command: Command, checked: Checked, blocked: SuppressionMatches
    ) -> NewMessage:
        email, design = checked.email, checked.design
        content = self._render(message_id, now, checked)
        private = design.classified or design.category is Category.SECURITY
        recipients, reasons = [], []
        for position, recipient in enumerate(checked.addressing.recipients):
            why = blocked.reason(recipient.address, design.category)
            recipients.append(RecipientRow(message_id, position, recipient.kind, recipient.address, recipient.key, why))
            if why:
                reasons.append(Reason(code="suppressed", field=recipient.field, message=f"is suppressed: {why}"))
        nobody_left = len(reasons) == len(recipients)
        row = MessageRow(
            id=message_id,
            producer=command.producer,
            category=design.category,
            classified=design.classified,
            idempotency_key=email.idempotency_key,
            rfc_message_id=email.rfc_message_id
            or rfc_message_id(command.producer, email.idempotency_key, content.sender.domain),
            sender=content.sender.address,
            subject=None if private else content.subject,
            template=design.template,
            template_version=design.template_version,
            locale=design.locale,
            brand=design.brand.name if design.brand else None,
            linked_table=email.linked_record.table if email.linked_record else None,
            linked_id=str(email.linked_record.id) if email.linked_record else None,
            source=email.source,
            body_sha256=self._sealer.body_sha256(content, private=private),
        )
        attachments = [attachment.content for attachment in email.attachments]
        delivery = NewDelivery(
            id=message_id,
            channel=EMAIL_CHANNEL,
            destination=checked.provider.name,
            lane=Lane.BULK if design.category is Category.MARKETING else command.lane,
            category=design.category,
            producer=command.producer,
            size=content.size_with(attachments),
            traits=mail_traits(row.sender, recipients),
            due_at=email.send_after,
            expires_at=email.expires_at,
            state=State.SUPPRESSED if nobody_left else State.WAITING,
        )
        result = Result(
            status=ResultStatus.SUPPRESSED if nobody_left else ResultStatus.QUEUED,
            message_id=str(message_id),
            rfc_message_id=row.rfc_message_id,
            reasons=reasons,
        )
        return NewMessage(delivery, row, recipients, self._sealer.seal(content, message_id), result, attachments)
