"""The deliveries that one transaction makes: mail for the email outbox, and messages for every other channel."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom.results import Reason, Refusal, ResultStatus
from postroom_core.access.producers import Producers, load_producers
from postroom_core.config.changes import Snapshot
from postroom_core.delivery.traits import Traits, short_hash
from postroom_core.delivery.transitions import NewDelivery, add_deliveries, reserve_ids
from postroom_core.email.intake import EmailHandler
from postroom_core.intake.command import Command
from postroom_core.intake.decoder import DecodedCommand
from postroom_core.intake.handler import GROUP_RENDERED_BYTES
from postroom_core.notifications.catalog import Catalog, load_catalog
from postroom_core.notifications.channel_decisions import Decision, DecisionCode
from postroom_core.notifications.channels import BUILT_IN, DATABASE, EMAIL, IN_APP, PUSH, plugin_channels
from postroom_core.notifications.classification import with_quotes, withhold
from postroom_core.notifications.content import NotificationContent, NotificationSealer
from postroom_core.notifications.renderer import NotificationRenderer, as_notification_reason
from postroom_core.runtime.resources import Runtime
from postroom_core.templates.classification import Classes
from postroom_core.templates.library import Libraries, Library
from postroom_core.templates.render_worker import NeedsWorkerError
from postroom_dispatcher.jobs.fan_out.people import Person
from postroom_dispatcher.jobs.producer_quotas import NotificationMail, hold_notification_mail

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

    wording: NotificationRenderer
    notification_id: int | None
    producer: str
    lane: Lane
    linked_record: dict[str, str]
    classes: Classes | None = None
    """What is classified in it. For a notification, `Outgoing` works that out at first need."""
    rendered: dict[tuple[str, str | None], NotificationContent] = field(default_factory=dict)
    written: dict[tuple[str, str | None, bool], bytes] = field(default_factory=dict)


class Target(NamedTuple):
    destination: str
    phi_allowed: bool
    device_id: int | None = None


class _Mail(NamedTuple):
    decision: Decision
    source: Source
    person: Person
    due_at: datetime | None
    command: Command


class _Message(NamedTuple):
    decision: Decision
    source: Source
    user_id: str
    channel: str
    target: Target
    due_at: datetime | None
    content_json: bytes


class Undeliverable(Exception):
    def __init__(self, ruling: DecisionCode, detail: str) -> None:
        self.decision = Decision(ruling, detail)


def _in_words(reasons: Iterable[Reason]) -> str:
    return "; ".join(f"{reason.field or 'the notification'}: {reason.message} ({reason.code})" for reason in reasons)


def _note_withheld(decision: Decision, fields: Iterable[str], why: str) -> None:
    note = f"Sent without its classified {' and '.join(fields)}, since {why}."
    decision.detail = f"{decision.detail} {note}".strip()


class Outgoing:
    """A decision that `add` returns is complete only after `write`."""

    def __init__(
        self, catalog: Catalog, library: Library, producers: Producers, emails: EmailHandler, sealer: NotificationSealer
    ) -> None:
        self.catalog = catalog
        self._library = library
        self._producers = producers
        self._emails = emails
        self._sealer = sealer
        self._mail: list[_Mail] = []
        self._messages: list[_Message] = []

    def targets(self, source: Source, person: Person, channel: str) -> list[Target]:
        """Raises `Undeliverable` when there is none. The email outbox chooses its own provider."""
        if channel == EMAIL and not person.email:
            raise Undeliverable(DecisionCode.NO_ADDRESS, "The user has no email address.")
        if channel in (IN_APP, EMAIL):
            return [Target(DATABASE, phi_allowed=True)]
        if channel == PUSH:
            apps = [(self.catalog.accounts.get((PUSH, app)), device_id) for device_id, app in person.devices]
            if live := [Target(app.name, app.phi_allowed, device_id) for app, device_id in apps if app and app.enabled]:
                return live
            raise Undeliverable(DecisionCode.NO_ADDRESS, "The user has no live device in an enabled push app.")
        name = source.wording.topic.accounts.get(channel, "")
        account = self.catalog.accounts.get((channel, name))
        if account is None or not account.enabled:
            raise Undeliverable(DecisionCode.NO_ADDRESS, f"The topic's account, {name}, is disabled or gone.")
        plugin = None if channel in BUILT_IN else plugin_channels().get(channel)
        if plugin and channel not in person.addresses and plugin.load().needs_address:
            raise Undeliverable(DecisionCode.NO_ADDRESS, f"The user has no {channel} address.")
        return [Target(name, account.phi_allowed)]

    def _classes(self, source: Source) -> Classes:
        if source.classes is None:
            wording = source.wording
            by_topic = self.catalog.classes[wording.topic.name]
            source.classes = with_quotes(by_topic, wording.own_fields, wording.command.payload)
        return source.classes

    def render(self, source: Source, person: Person, channel: str) -> NotificationContent:
        key = (channel, person.locale)
        if key not in source.rendered:
            try:
                content = source.wording.render(self._library, *key, self._classes(source))
            except Refusal as refusal:
                raise Undeliverable(DecisionCode.RENDER_ERROR, _in_words(refusal.reasons)) from None
            known = tuple(self.catalog.classes[source.wording.topic.name])
            source.rendered[key] = replace(content, known_classified=known)
        return source.rendered[key]

    def may_digest(self, source: Source, channel: str, content: NotificationContent) -> bool:
        """Classified words go only into a digest whose template was approved for them."""
        if not content.classified:
            return not (content.url and "url" in self._classes(source))
        return not content.template and self.catalog.has_classified_digest(source.wording.topic, channel)

    def add(
        self, source: Source, person: Person, channel: str, targets: list[Target], due_at: datetime | None
    ) -> Decision:
        """`due_at` is the end of the user's quiet hours. Raises `Undeliverable`."""
        decision = Decision(DecisionCode.SEND)
        if due_at:
            until = f"{due_at.astimezone(person.zone):%Y-%m-%d %H:%M} ({person.zone.key})"
            if (expires_at := source.wording.command.expires_at) and expires_at <= due_at:
                raise Undeliverable(
                    DecisionCode.EXPIRED, f"It expires within the user's quiet hours, which last until {until}."
                )
            decision = Decision(DecisionCode.QUIET_HOURS, f"Held for quiet hours until {until}.")
        if channel == EMAIL:
            command = self._mail_command(source, source.wording, person, due_at)
            self._mail.append(_Mail(decision, source, person, due_at, command))
            return decision
        content = self.render(source, person, channel)
        allowed = [target for target in targets if target.phi_allowed or not (content.classified and content.template)]
        if not allowed:
            problem = f"The template shows classified values, and {targets[0].destination} is not phi_allowed."
            raise Undeliverable(DecisionCode.RENDER_ERROR, problem)
        if content.classified and (barred := [one.destination for one in allowed if not one.phi_allowed]):
            fields = source.wording.classes_for(channel, self._classes(source))
            _note_withheld(decision, fields, f"{barred[0]} is not phi_allowed")
        for target in allowed:
            key = (channel, person.locale, target.phi_allowed)
            if key not in source.written:
                source.written[key] = self._fit_for(target, source, content).to_json()
            self._messages.append(
                _Message(decision, source, person.user_id, channel, target, due_at, source.written[key])
            )
        return decision

    def _fit_for(self, target: Target, source: Source, content: NotificationContent) -> NotificationContent:
        topic, classes = source.wording.topic, self._classes(source)
        if not classes and not self.catalog.classes[topic.name]:
            return content
        if target.phi_allowed:
            return replace(content, classified=True)
        # A template that has come this far shows nothing classified, but the URL travels beside its text.
        return withhold(content, topic, classes.keys() & {"url"} if content.template else classes)

    def _mail_command(
        self, source: Source, wording: NotificationRenderer, person: Person, due_at: datetime | None
    ) -> Command:
        fields = wording.mail_fields(person.locale) | {
            "to": person.email,
            "provider": wording.topic.accounts.get(EMAIL),
            "linked_record": source.linked_record,
            "source": wording.command.source,
            "send_after": due_at,
            "expires_at": wording.command.expires_at,
        }
        return Command(
            DecodedCommand(fields=fields),
            source.producer,
            source.lane,
            renderings=wording.renderings,
            provider_is_configured=True,
            classes=wording.classes_for(EMAIL, self._classes(source)),
        )

    async def write(self, connection: AsyncConnection) -> None:
        """In batches that are bounded by bytes. Raises `NeedsWorkerError`, as `render` and `add` do."""
        queued = []
        while self._mail:
            queued += await self._write_mail(connection)
        await hold_notification_mail(connection, self._producers, queued)
        while self._messages:
            await self._write_messages(connection)

    async def _write_mail(self, connection: AsyncConnection) -> list[NotificationMail]:
        """Returns the mail that counts against a producer's quota. A digest has no producer."""
        drafts = await self._emails.draft(connection, [mail.command for mail in self._mail])
        drafted, self._mail = self._mail[: len(drafts)], self._mail[len(drafts) :]
        sound, queued = [], []
        for mail, draft in zip(drafted, drafts, strict=True):
            decision = mail.decision
            if isinstance(draft, NeedsWorkerError):
                raise draft
            if isinstance(draft, Refusal):
                self._refuse_or_withhold(mail, draft)
                continue
            # The subject is the notification's title, which exists only encrypted.
            draft.row = draft.row._replace(subject=None)
            decision.ids.append(draft.id)
            sound.append(draft)
            if draft.result.status is ResultStatus.SUPPRESSED:
                decision.code, decision.detail = (
                    DecisionCode.SUPPRESSED,
                    f"The address {draft.result.reasons[0].message}.",
                )
            elif mail.source.notification_id is not None:
                queued.append(NotificationMail(draft.id, mail.source.notification_id, mail.source.producer))
        if sound:
            await self._emails.store(connection, sound)
        return queued

    def _refuse_or_withhold(self, mail: _Mail, refusal: Refusal) -> None:
        """Mail without a template that may not hold classified values is tried again without them."""
        decision, source, fields = mail.decision, mail.source, mail.command.classes
        codes = {reason.code for reason in refusal.reasons}
        if fields and EMAIL not in source.wording.templates and codes & {"phi_not_allowed", "category_conflict"}:
            why = "it is MARKETING" if "category_conflict" in codes else "its provider is not phi_allowed"
            _note_withheld(decision, fields, why)
            command = self._mail_command(source, source.wording.without(fields), mail.person, mail.due_at)
            self._mail.append(mail._replace(command=command))
        else:
            decision.code, decision.detail = (
                DecisionCode.RENDER_ERROR,
                _in_words(map(as_notification_reason, refusal.reasons)),
            )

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
        self._producers = Snapshot(load_producers)
        self._emails = EmailHandler(runtime)
        self.sealer = NotificationSealer(runtime.keyring)

    async def begin(self, connection: AsyncConnection) -> Outgoing:
        catalog, library = await self._catalogs.current(connection), await self._libraries.current(connection)
        return Outgoing(catalog, library, await self._producers.current(connection), self._emails, self.sealer)

    async def close(self) -> None:
        await self._emails.close()


_LINK = text("""
    INSERT INTO notification_mail (message_id, user_id, topic)
    SELECT * FROM unnest(CAST(:ids AS bigint[]), CAST(:users AS text[]), CAST(:topics AS text[]))
""")


async def link_mail(connection: AsyncConnection, decided: Iterable[tuple[str, str, Decision]]) -> None:
    """Takes a user id, a topic and the decision on the email channel, once its mail has been stored."""
    links = [
        (id, user_id, topic)
        for user_id, topic, decision in decided
        if decision.code is not DecisionCode.DIGEST
        for id in decision.ids
    ]
    if links:
        await connection.execute(_LINK, dict(zip(("ids", "users", "topics"), zip(*links, strict=True), strict=True)))
