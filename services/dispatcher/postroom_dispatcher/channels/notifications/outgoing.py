"""The deliveries that one transaction makes: mail for the email outbox, and messages for every other channel."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.choices import Lane
from postroom.configuration import Snapshot
from postroom.delivery.traits import Traits, short_hash
from postroom.delivery.transitions import NewDelivery, add_deliveries, reserve_ids
from postroom.email.intake import EmailKind
from postroom.intake.command import Command
from postroom.intake.decoding import Decoded
from postroom.intake.kind import GROUP_RENDERED_BYTES
from postroom.notifications.catalog import Catalog, load_catalog
from postroom.notifications.channels import BUILT_IN, DATABASE, EMAIL, IN_APP, PUSH, plugin_channels
from postroom.notifications.content import Content, Sealer, as_json
from postroom.notifications.decisions import Decision, Ruling
from postroom.notifications.wording import Wording, in_our_terms
from postroom.results import Reason, Refusal, ResultStatus
from postroom.service.runtime import Runtime
from postroom.templates.library import Libraries, Library
from postroom.templates.offloading import CostlyError
from postroom_dispatcher.channels.notifications.people import Person

_STORE = text("""
    INSERT INTO notification_message (id, notification_id, device_id, user_id, topic, sealed_content)
    SELECT * FROM unnest(
        CAST(:ids AS bigint[]), CAST(:notifications AS bigint[]), CAST(:devices AS bigint[]), CAST(:users AS text[]),
        CAST(:topics AS text[]), CAST(:sealed AS bytea[])
    )
""")


@dataclass(slots=True, eq=False)
class Source:
    """A notification or a digest, on its way to users."""

    wording: Wording
    notification_id: int | None
    producer: str
    lane: Lane
    linked_record: dict[str, str]
    rendered: dict[tuple[str, str | None], Content] = field(default_factory=dict)
    written: dict[tuple[str, str | None, bool], bytes] = field(default_factory=dict)


class Target(NamedTuple):
    destination: str
    phi_allowed: bool
    device_id: int | None = None


class _Message(NamedTuple):
    decision: Decision
    source: Source
    user_id: str
    channel: str
    target: Target
    due_at: datetime | None
    content_json: bytes


class Undeliverable(Exception):
    def __init__(self, ruling: Ruling, detail: str) -> None:
        self.decision = Decision(ruling, detail)


def _in_words(reasons: Iterable[Reason]) -> str:
    return "; ".join(f"{reason.field or 'the notification'}: {reason.message} ({reason.code})" for reason in reasons)


class Outgoing:
    """A decision that `add` returns is complete only after `write`."""

    def __init__(self, catalog: Catalog, library: Library, emails: EmailKind, sealer: Sealer) -> None:
        self.catalog = catalog
        self._library = library
        self._emails = emails
        self._sealer = sealer
        self._mail: list[tuple[Decision, Command]] = []
        self._messages: list[_Message] = []

    def targets(self, source: Source, person: Person, channel: str) -> list[Target]:
        """Raises `Undeliverable` when there is none. The email outbox chooses its own provider."""
        if channel == EMAIL and not person.email:
            raise Undeliverable(Ruling.NO_ADDRESS, "The user has no email address.")
        if channel in (IN_APP, EMAIL):
            return [Target(DATABASE, phi_allowed=True)]
        if channel == PUSH:
            apps = [(self.catalog.accounts.get((PUSH, app)), device_id) for device_id, app in person.devices]
            if live := [Target(app.name, app.phi_allowed, device_id) for app, device_id in apps if app and app.enabled]:
                return live
            raise Undeliverable(Ruling.NO_ADDRESS, "The user has no live device in an enabled push app.")
        name = source.wording.topic.accounts.get(channel, "")
        account = self.catalog.accounts.get((channel, name))
        if account is None or not account.enabled:
            raise Undeliverable(Ruling.NO_ADDRESS, f"The topic's account, {name}, is disabled or gone.")
        plugin = None if channel in BUILT_IN else plugin_channels().get(channel)
        if plugin and channel not in person.addresses and plugin.load().needs_address:
            raise Undeliverable(Ruling.NO_ADDRESS, f"The user has no {channel} address.")
        return [Target(name, account.phi_allowed)]

    def render(self, source: Source, person: Person, channel: str) -> Content:
        key = (channel, person.locale)
        if key not in source.rendered:
            try:
                source.rendered[key] = source.wording.render(self._library, *key)
            except Refusal as refusal:
                raise Undeliverable(Ruling.RENDER_ERROR, _in_words(refusal.reasons)) from None
        return source.rendered[key]

    def add(
        self, source: Source, person: Person, channel: str, targets: list[Target], due_at: datetime | None
    ) -> Decision:
        """`due_at` is the end of the user's quiet hours. Raises `Undeliverable`."""
        decision = Decision(Ruling.SEND)
        if due_at:
            until = f"{due_at.astimezone(person.zone):%Y-%m-%d %H:%M} ({person.zone.key})"
            if (expires_at := source.wording.command.expires_at) and expires_at <= due_at:
                raise Undeliverable(
                    Ruling.EXPIRED, f"It expires within the user's quiet hours, which last until {until}."
                )
            decision = Decision(Ruling.QUIET_HOURS, f"Held for quiet hours until {until}.")
        if channel == EMAIL:
            self._mail.append((decision, self._mail_command(source, person, due_at)))
            return decision
        content = self.render(source, person, channel)
        allowed = [target for target in targets if target.phi_allowed or not content.classified]
        if not allowed:
            problem = f"The template has classified variables, and {targets[0].destination} is not phi_allowed."
            raise Undeliverable(Ruling.RENDER_ERROR, problem)
        for target in allowed:
            key = (channel, person.locale, target.phi_allowed)
            if key not in source.written:
                source.written[key] = as_json(self._fit_for(target, source, content))
            self._messages.append(
                _Message(decision, source, person.user_id, channel, target, due_at, source.written[key])
            )
        return decision

    def _fit_for(self, target: Target, source: Source, content: Content) -> Content:
        if not self.catalog.has_classified_payload(source.wording.topic):
            return content
        return replace(content, classified=True) if target.phi_allowed else replace(content, payload={})

    def _mail_command(self, source: Source, person: Person, due_at: datetime | None) -> Command:
        wording = source.wording
        fields = wording.mail_fields(person.locale) | {
            "to": person.email,
            "provider": wording.topic.accounts.get(EMAIL),
            "linked_record": source.linked_record,
            "source": wording.command.source,
            "send_after": due_at,
            "expires_at": wording.command.expires_at,
        }
        return Command(
            Decoded(fields=fields),
            source.producer,
            source.lane,
            renderings=wording.renderings,
            provider_is_configured=True,
        )

    async def write(self, connection: AsyncConnection) -> None:
        """In batches that are bounded by bytes. Raises `CostlyError`, as `render` and `add` do."""
        while self._mail:
            await self._write_mail(connection)
        while self._messages:
            await self._write_messages(connection)

    async def _write_mail(self, connection: AsyncConnection) -> None:
        drafts = await self._emails.draft(connection, [command for _, command in self._mail])
        drafted, self._mail = self._mail[: len(drafts)], self._mail[len(drafts) :]
        sound = []
        for (decision, _), draft in zip(drafted, drafts, strict=True):
            if isinstance(draft, CostlyError):
                raise draft
            if isinstance(draft, Refusal):
                decision.ruling, decision.detail = Ruling.RENDER_ERROR, _in_words(map(in_our_terms, draft.reasons))
                continue
            # The subject is the notification's title, which exists only encrypted.
            draft.row = draft.row._replace(subject=None)
            decision.ids.append(draft.id)
            sound.append(draft)
            if draft.result.status is ResultStatus.SUPPRESSED:
                decision.ruling, decision.detail = Ruling.SUPPRESSED, f"The address {draft.result.reasons[0].message}."
        if sound:
            await self._emails.store(connection, sound)

    async def _write_messages(self, connection: AsyncConnection) -> None:
        sizes = accumulate(len(message.content_json) for message in self._messages)
        count = max(1, sum(size <= GROUP_RENDERED_BYTES for size in sizes))
        messages, self._messages = self._messages[:count], self._messages[count:]
        ids, _ = await reserve_ids(connection, len(messages))
        deliveries, sealed = [], []
        for id, message in zip(ids, messages, strict=True):
            message.decision.ids.append(id)
            sealed.append(self._sealer.seal(message.content_json, id))
            deliveries.append(
                NewDelivery(
                    id=id,
                    channel=message.channel,
                    destination=message.target.destination,
                    lane=message.source.lane,
                    category=message.source.wording.topic.category,
                    producer=message.source.producer,
                    size=len(message.content_json),
                    traits=Traits(domain=short_hash(message.user_id), recipient=short_hash(message.user_id)),
                    due_at=message.due_at,
                    expires_at=message.source.wording.command.expires_at,
                )
            )
        await add_deliveries(connection, deliveries)
        values = {
            "notifications": [message.source.notification_id for message in messages],
            "devices": [message.target.device_id for message in messages],
            "users": [message.user_id for message in messages],
            "topics": [message.source.wording.topic.name for message in messages],
        }
        await connection.execute(_STORE, values | {"ids": ids, "sealed": sealed})


class Outboxes:
    """What outlasts a transaction."""

    def __init__(self, runtime: Runtime) -> None:
        self._catalogs = Snapshot(load_catalog)
        self._libraries = Libraries(runtime.keyring)
        self._emails = EmailKind(runtime)
        self.sealer = Sealer(runtime.keyring)

    async def begin(self, connection: AsyncConnection) -> Outgoing:
        catalog, library = await self._catalogs.current(connection), await self._libraries.current(connection)
        return Outgoing(catalog, library, self._emails, self.sealer)

    async def close(self) -> None:
        await self._emails.close()
