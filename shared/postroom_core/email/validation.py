"""Checks a request for a mail against the configuration, and reports all of its problems at once."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.addresses import one_line
from postroom.commands import Attachment, LinkedRecord
from postroom.enums import Category, Lane
from postroom.headers import header_problems
from postroom.results import Reason, Refusal
from postroom.validation import MailAddresses, recipient_count_problems, schedule_problems
from postroom_core.email.content import FileLabel
from postroom_core.email.provider import Provider
from postroom_core.email.provider_store import Providers
from postroom_core.email.routing import possible_providers
from postroom_core.mime.mail import KNOWN_TYPES
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.render_worker import WorkerResults
from postroom_core.templates.renderer import TemplateRenderer
from postroom_core.templates.request import RenderRequest, RenderResult

_CONTENT_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(; ?[\w-]+=([\w.+-]+|\"[\w .+-]+\"))*", re.ASCII)
_CONTENT_ID = re.compile(r"<?([\w.@$%&*+/=?!#~{}|^-]+)>?", re.ASCII)


@dataclass(slots=True, kw_only=True)
class MessageRequest:
    """A mail that a command, a notification or a digest asks for. Most fields mean the same as in `Email`."""

    producer: str
    lane: Lane
    addresses: MailAddresses
    content: RenderRequest | None
    """None if the command's content fields were malformed. `problems` then says why."""
    worker_results: WorkerResults
    provider: str | None
    linked_record: LinkedRecord | None
    source: str | None
    send_after: datetime | None
    expires_at: datetime | None
    idempotency_key: str | None = None
    rfc_message_id: str | None = None
    calendar: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    attachments: Sequence[Attachment] = ()
    problems: Sequence[Reason] = ()
    """The problems that the caller has already found. They are reported together with any others."""
    private_subject: bool = False
    """Store the subject only in the encrypted content, whatever the mail's category."""
    accept_disabled_provider: bool = False
    """Accept a disabled provider if a fallback can carry the mail. Use it when nobody would see a refusal."""


@dataclass(frozen=True, slots=True)
class ValidRequest:
    request: MessageRequest
    rendered: RenderResult
    provider: Provider
    files: tuple[FileLabel, ...]


@dataclass(frozen=True, slots=True)
class MessageValidator:
    """Holds one revision of the configuration."""

    renderer: TemplateRenderer
    providers: Providers
    has_public_url: bool

    async def validate(self, connection: AsyncConnection, request: MessageRequest) -> ValidRequest:
        """Render the mail and choose its provider. Raises `Refusal` or `NeedsWorkerError`."""
        reasons = [*request.problems, *request.addresses.reasons]
        rendered = None
        if request.content is not None:
            try:
                rendered = await self.renderer.render(connection, request.content, request.worker_results)
            except Refusal as refusal:
                reasons += refusal.reasons
        if rendered is not None:
            reasons += recipient_count_problems(rendered.category, request.addresses)
            if rendered.category is Category.MARKETING:
                reasons += marketing_problems(self.has_public_url, rendered.brand)
        provider = self._choose_provider(request, rendered is not None and rendered.classified, reasons)
        files = tuple(_file_label(at, attachment, reasons) for at, attachment in enumerate(request.attachments))
        reasons += header_problems(request.headers)
        reasons += schedule_problems(request.send_after, request.expires_at)
        if reasons or rendered is None or provider is None:
            raise Refusal(reasons)
        return ValidRequest(request, rendered, provider, files)

    def _choose_provider(self, request: MessageRequest, classified: bool, reasons: list[Reason]) -> Provider | None:
        known = self.providers.by_name
        provider = known.get(request.provider) if request.provider else self.providers.default
        if provider is None or not (provider.enabled or self._may_fail_over(request, provider, classified)):
            if request.provider:
                reasons.append(Reason(code="unknown_provider", field="provider", message="names no enabled provider"))
            else:
                message = "no provider is configured; an operator must run `postroom apply`"
                reasons.append(Reason(code="no_provider", field=None, message=message))
            return None
        if classified and not provider.phi_allowed:
            others = [] if request.provider else known.values()
            allowed = next((other for other in others if other.enabled and other.phi_allowed), None)
            if allowed is None:
                message = f"this mail holds classified values, and provider {provider.name} is not phi_allowed"
                reasons.append(Reason(code="phi_not_allowed", field="provider", message=message))
            provider = allowed or provider
        if (sender := request.addresses.sender) and not provider.may_send_as(sender.address):
            message = f"is not among the senders of provider {provider.name}"
            reasons.append(Reason(code="sender_not_allowed", field="from", message=message))
        return provider

    def _may_fail_over(self, request: MessageRequest, provider: Provider, classified: bool) -> bool:
        return request.accept_disabled_provider and bool(
            possible_providers(self.providers.by_name, provider.name, provider.default_sender.address, classified)
        )


def marketing_problems(has_public_url: bool, brand: Brand | None) -> Iterator[Reason]:
    if not has_public_url:
        message = "MARKETING mail needs an unsubscribe link, and POSTROOM_PUBLIC_URL is not set"
        yield Reason(code="no_public_url", field="category", message=message)
    if not (brand and brand.postal_address):
        message = "MARKETING mail needs a brand that has a postal_address"
        yield Reason(code="no_postal_address", field="brand", message=message)


def _file_label(position: int, attachment: Attachment, reasons: list[Reason]) -> FileLabel:
    def refuse(name: str, message: str) -> None:
        reasons.append(Reason(code="invalid_field", field=f"attachments[{position}].{name}", message=message))

    filename = one_line(attachment.filename).strip()
    if not filename:
        refuse("filename", "must not be empty")
    guessed, compression = KNOWN_TYPES.guess_type(f"./{filename}")
    content_type = attachment.content_type or (guessed if not compression else None) or "application/octet-stream"
    if not _CONTENT_TYPE.fullmatch(content_type) or content_type.lower().startswith("multipart/"):
        refuse("content_type", "must be the media type of one file, such as application/pdf")
    content_id = _CONTENT_ID.fullmatch(attachment.content_id) if attachment.content_id else None
    if attachment.content_id and not content_id:
        refuse("content_id", "must be ASCII without spaces, quotes, commas or brackets")
    return FileLabel(filename, content_type, content_id[1] if content_id else None)
