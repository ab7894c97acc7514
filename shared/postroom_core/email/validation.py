"""Everything that can be wrong with an `email.send` command, found in one pass."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.commands import Attachment, Email
from postroom.enums import Category
from postroom.results import Reason, Refusal
from postroom_core.delivery.routing import AccountStates, Candidate
from postroom_core.email.content import FileLabel
from postroom_core.email.envelope import RECIPIENT_FIELDS, Addressing, read_addressing
from postroom_core.email.provider import Provider
from postroom_core.email.provider_store import Providers
from postroom_core.email.routing import carriers_of, destinations_of
from postroom_core.intake.command import Command
from postroom_core.intake.validation import validate
from postroom_core.mime.headers import header_problems
from postroom_core.mime.media_types import KNOWN_TYPES
from postroom_core.runtime.addresses import one_line
from postroom_core.templates.design import Design
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.library import Library

_CONTENT_FIELDS = {"template", "variables", "locale", "template_version", "subject", "markdown", "html", "text"}
_CONTENT_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(; ?[\w-]+=([\w.+-]+|\"[\w .+-]+\"))*", re.ASCII)
_CONTENT_ID = re.compile(r"<?([\w.@$%&*+/=?!#~{}|^-]+)>?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Checked:
    email: Email
    addressing: Addressing
    design: Design
    provider: Provider
    files: tuple[FileLabel, ...]


@dataclass(frozen=True, slots=True)
class Rules:
    """The configuration as it stood when a group of commands came in."""

    library: Library
    providers: Providers
    has_public_url: bool

    async def check(self, connection: AsyncConnection, command: Command) -> Checked:
        email, reasons = validate(Email, command.fields)
        if email is None:
            raise Refusal(reasons)
        # A field that was left out for being wrong must not be reported as missing too.
        malformed = {re.split(r"[.\[]", reason.field or "")[0] for reason in reasons}
        addressing = read_addressing(email)
        reasons += [
            reason
            for reason in addressing.reasons
            if reason.code != "no_recipient" or malformed.isdisjoint(RECIPIENT_FIELDS)
        ]
        design = None
        if malformed.isdisjoint(_CONTENT_FIELDS):
            try:
                design = await self.library.choose(connection, email, command.renderings, command.classes)
            except Refusal as refusal:
                reasons += refusal.reasons
        if design is not None:
            reasons += self._category_problems(design, addressing)
        classified = design is not None and design.classified
        provider = self._choose_provider(email, addressing, classified, reasons, command.provider_is_configured)
        files = tuple(_label(at, attachment, reasons) for at, attachment in enumerate(email.attachments))
        reasons += header_problems(email.headers)
        if email.send_after and email.expires_at and email.expires_at <= email.send_after:
            reasons.append(Reason(code="invalid_field", field="expires_at", message="must be later than send_after"))
        if reasons or design is None or provider is None:
            raise Refusal(reasons)
        return Checked(email, addressing, design, provider, files)

    def _category_problems(self, design: Design, addressing: Addressing) -> Iterator[Reason]:
        if design.category.optional and len(addressing.recipients) > 1:
            message = f"{design.category} mail has one recipient, whose unsubscribe link it carries; send an array"
            yield Reason(code="one_recipient_only", field="to", message=message)
        if design.category is Category.MARKETING:
            yield from marketing_problems(self.has_public_url, design.brand)

    def _choose_provider(
        self, email: Email, addressing: Addressing, classified: bool, reasons: list[Reason], fails_over: bool
    ) -> Provider | None:
        provider = self.providers.by_name.get(email.provider) if email.provider else self.providers.default
        if provider is None or not (provider.enabled or (fails_over and self._has_fallback(provider, classified))):
            if email.provider:
                reasons.append(Reason(code="unknown_provider", field="provider", message="names no enabled provider"))
            else:
                message = "no provider is configured; an operator must run `postroom apply`"
                reasons.append(Reason(code="no_provider", field=None, message=message))
            return None
        if classified and not provider.phi_allowed:
            others = [] if email.provider else self.providers.by_name.values()
            allowed = next((other for other in others if other.enabled and other.phi_allowed), None)
            if allowed is None:
                message = f"this mail holds classified values, and provider {provider.name} is not phi_allowed"
                reasons.append(Reason(code="phi_not_allowed", field="provider", message=message))
            provider = allowed or provider
        if addressing.sender and not provider.may_send_as(addressing.sender.address):
            message = f"is not among the senders of provider {provider.name}"
            reasons.append(Reason(code="sender_not_allowed", field="from", message=message))
        return provider

    def _has_fallback(self, provider: Provider, classified: bool) -> bool:
        known = self.providers.by_name
        carriers = carriers_of(known, provider.name, provider.default_sender.address, classified)
        return bool(AccountStates(destinations_of(known), {}).carriers(Candidate(provider.name, carriers=carriers)))


def marketing_problems(has_public_url: bool, brand: Brand | None) -> Iterator[Reason]:
    if not has_public_url:
        message = "MARKETING mail needs an unsubscribe link, and POSTROOM_PUBLIC_URL is not set"
        yield Reason(code="no_public_url", field="category", message=message)
    if not (brand and brand.postal_address):
        message = "MARKETING mail needs a brand that has a postal_address"
        yield Reason(code="no_postal_address", field="brand", message=message)


def _label(position: int, attachment: Attachment, reasons: list[Reason]) -> FileLabel:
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
