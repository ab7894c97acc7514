"""Checks a request for a mail against the configuration, and reports all of its problems at once."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.addresses import Mailbox, one_line
from postroom.commands import MAX_FILE_BYTES, Attachment, Email
from postroom.enums import Category, Lane
from postroom.headers import header_problems
from postroom.results import Reason, Refusal
from postroom.validation import (
    MailAddresses,
    answer_problems,
    lacks_answer_subject,
    read_addresses,
    recipient_count_problems,
    schedule_problems,
)
from postroom_core.attachments.uploads import FileContent, UploadFinder, size_of
from postroom_core.email.answers import AnsweredMail, AnswerFinder, answer_subject
from postroom_core.email.provider import Provider, Providers
from postroom_core.email.reply_address import wants_replies
from postroom_core.email.routing import RoutingFacts, possible_providers
from postroom_core.email.sizes import describe_limit, estimate_mail_size
from postroom_core.email.submitted import SubmittedMail
from postroom_core.email.tenant_claims import TenantClaims
from postroom_core.mime.mail import KNOWN_TYPES, FileLabel
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.render_worker import WorkerResults
from postroom_core.templates.renderer import TemplateRenderer
from postroom_core.templates.request import RenderRequest, RenderResult
from postroom_core.tenants.directory import UNKNOWN_TENANT, Tenant, TenantCache

_CONTENT_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(; ?[\w-]+=([\w.+-]+|\"[\w .+-]+\"))*", re.ASCII)
_CONTENT_ID = re.compile(r"<?([\w.@$%&*+/=?!#~{}|^-]+)>?", re.ASCII)


@dataclass(slots=True, kw_only=True)
class MessageRequest:
    """A mail that a command, a notification or a digest asks for."""

    producer: str
    tenant: str
    lane: Lane
    email: Email
    """Gives everything except the addresses and the content."""
    addresses: MailAddresses
    content: RenderRequest | None
    """None if the command's content fields were malformed. `problems` then says why."""
    worker_results: WorkerResults
    problems: Sequence[Reason] = ()
    """The problems that the caller has already found. They are reported together with any others."""
    for_notification: bool = False
    is_bound: bool = False
    """Whether its key or producer is kept to some tenants, and so may not name what belongs to another."""
    submitted: SubmittedMail | None = None
    """A mail that came over SMTP. `content` is then empty, and only decides the category and the brand."""
    answered: AnsweredMail | None = None
    """The validator sets this to the received mail that `in_reply_to` names."""

    @property
    def other_senders(self) -> Sequence[tuple[str, str]]:
        return self.submitted.other_senders if self.submitted else ()


@dataclass(frozen=True, slots=True)
class ValidRequest:
    request: MessageRequest
    rendered: RenderResult
    provider: Provider
    sender: Mailbox
    files: tuple[FileLabel, ...]
    contents: Sequence[FileContent]
    encoded_bytes: int

    @property
    def reply_domain(self) -> str | None:
        """It is None unless the mail's replies are tracked."""
        domain = self.provider.reply_domain
        return domain if domain and wants_replies(self.request.email, self.rendered.category) else None


@dataclass(frozen=True, slots=True)
class MessageValidator:
    """Holds one revision of the configuration."""

    renderer: TemplateRenderer
    providers: Providers
    has_public_url: bool
    tenants: TenantCache
    claims: TenantClaims
    answers: AnswerFinder
    uploads: UploadFinder = field(default_factory=UploadFinder)

    async def validate(self, connection: AsyncConnection, request: MessageRequest) -> ValidRequest:
        """Render the mail and choose its provider. Raises `Refusal` or `NeedsWorkerError`."""
        if (tenant := await self.tenants.get(connection, request.tenant)) is None:
            raise Refusal([UNKNOWN_TENANT])
        if request.email.in_reply_to is not None:
            request = await self._as_answer(connection, request, int(request.email.in_reply_to))
        email, reasons = request.email, [*request.problems, *request.addresses.reasons]
        rendered, content = None, request.content
        if content is not None:
            # Only a command's own brand comes before the tenant's. Templates and topics are shared by all tenants.
            if tenant.brand and (request.for_notification or content.brand is None):
                content = replace(content, brand=tenant.brand)
            try:
                rendered = await self.renderer.render(connection, content, request.worker_results)
            except Refusal as refusal:
                reasons += refusal.reasons
        if rendered is not None:
            reasons += self._unsubscribe_problems(request, rendered)
        contents = await self._file_contents(connection, request, reasons) if email.attachments else ()
        # Other reasons could describe the other tenant's provider.
        if request.is_bound and (posing := await self._claim_problems(connection, request, tenant, rendered)):
            raise Refusal([*reasons, *posing])
        classified = rendered is not None and rendered.classified
        provider = await self._choose_provider(connection, request, tenant, classified, reasons)
        if provider and email.track_replies and not provider.reply_domain:
            message = f"provider {provider.name} has no reply_domain, so no reply could reach Postroom"
            reasons.append(Reason(code="no_reply_domain", field="track_replies", message=message))
        if provider and rendered and lacks_answer_subject(email):
            rendered = await self._with_answer_subject(connection, request, rendered, provider, reasons)
        files = tuple(_file_label(at, attachment, reasons) for at, attachment in enumerate(email.attachments))
        reasons += header_problems(email.headers)
        reasons += schedule_problems(email.send_after, email.expires_at)
        size = _encoded_size(request, rendered, [size_of(content) for content in contents])
        if provider is not None and not any(reason.code == "too_large" for reason in reasons):
            reasons += _provider_problems(provider, size, request.submitted)
        if reasons or rendered is None or provider is None:
            raise Refusal(reasons)
        sender = request.addresses.sender or tenant.sender or provider.default_sender
        if request.answered:
            self.answers.count(request.answered)
        return ValidRequest(request, rendered, provider, sender, files, contents, size)

    async def _as_answer(self, connection: AsyncConnection, request: MessageRequest, id: int) -> MessageRequest:
        problems = [*request.problems, *answer_problems(request.email)]
        try:
            answered = await self.answers.find(connection, id, request.producer, request.tenant)
        except Refusal as refusal:
            raise Refusal([*problems, *refusal.reasons]) from None
        email, content = answered.with_defaults(request.email), request.content
        if content and lacks_answer_subject(email):
            # The real subject depends on the provider, which is chosen after rendering.
            content = replace(content, subject=answer_subject(""))
        addresses = read_addresses(email)
        return replace(request, email=email, addresses=addresses, content=content, problems=problems, answered=answered)

    async def _with_answer_subject(
        self,
        connection: AsyncConnection,
        request: MessageRequest,
        rendered: RenderResult,
        provider: Provider,
        reasons: list[Reason],
    ) -> RenderResult:
        """A received subject counts as health data. It goes only back to its writer, and only as classified mail."""
        answered = request.answered
        assert answered
        is_received = provider.phi_allowed and rendered.category is not Category.MARKETING
        subject = (
            answered.heading.subject if is_received else await self.answers.unclassified_subject(connection, answered)
        )
        if any(one.key != answered.sender_key for one in request.addresses.recipients):
            problem = "is required in an answer that goes to anyone but the received mail's sender"
        elif answered.may_quote_security:
            problem = "is required, because the received subject may repeat that of SECURITY mail"
        elif subject is None:
            problem = (
                "is required, because a received subject may hold health data, and so is used only through a provider "
                "that is phi_allowed and never in MARKETING mail"
            )
        else:
            return replace(
                rendered, content=replace(rendered.content, subject=answer_subject(subject)), classified=is_received
            )
        reasons.append(Reason(code="missing_subject", field="subject", message=problem))
        return rendered

    async def _claim_problems(
        self, connection: AsyncConnection, request: MessageRequest, tenant: Tenant, rendered: RenderResult | None
    ) -> list[Reason]:
        email, sender = request.email, request.addresses.sender
        senders = [*([("from", sender.address)] if sender else ()), *request.other_senders]
        brand = rendered.brand if rendered and email.brand else None
        found = self.claims.problems(connection, tenant, brand=brand, provider=email.provider, senders=senders)
        return [reason async for reason in found]

    def _unsubscribe_problems(self, request: MessageRequest, rendered: RenderResult) -> Iterator[Reason]:
        submitted = request.submitted
        if submitted and submitted.has_unsubscribe_header:
            return
        yield from recipient_count_problems(rendered.category, request.addresses)
        if rendered.category is Category.MARKETING:
            problems = marketing_problems(self.has_public_url, rendered.brand)
            # A submitted mail gets no footer, so it has no use for a brand's postal address.
            yield from (one for one in problems if not (submitted and one.field == "brand"))

    async def _file_contents(
        self, connection: AsyncConnection, request: MessageRequest, reasons: list[Reason]
    ) -> list[FileContent]:
        contents: list[FileContent] = []
        for at, attachment in enumerate(request.email.attachments):
            if attachment.upload is None:
                contents.append(attachment.content or b"")
            elif upload := await self.uploads.find(connection, request.tenant, request.producer, attachment.upload):
                contents.append(upload)
            else:
                message = f"names no upload for the producer {request.producer}, or one that has expired"
                reasons.append(Reason(code="unknown_upload", field=f"attachments[{at}].upload", message=message))
        if sum(map(size_of, contents)) > MAX_FILE_BYTES:
            message = f"the files of one mail may hold at most {MAX_FILE_BYTES:,} bytes together"
            reasons.append(Reason(code="too_large", field="attachments", message=message))
        return contents

    async def _choose_provider(
        self,
        connection: AsyncConnection,
        request: MessageRequest,
        tenant: Tenant,
        classified: bool,
        reasons: list[Reason],
    ) -> Provider | None:
        known, named = self.providers.by_name, request.email.provider
        # A topic is shared, so its account gives way to the tenant's, and to a From that the account cannot send as.
        if request.for_notification and named and named in known:
            fits = tenant.sender is None or known[named].may_send_as(tenant.sender.address)
            named = named if fits and not tenant.provider else None
        # A command that names a disabled provider is refused. A topic's or a tenant's setting is not its producer's
        # to correct, so such mail goes to a fallback.
        may_fail_over = request.for_notification or not named
        named = named or tenant.provider
        provider = known.get(named) if named else self.providers.default
        sender = request.addresses.sender or tenant.sender
        if provider is not None and not provider.enabled:
            mail = RoutingFacts(provider.name, (sender or provider.default_sender).address, classified)
            provider = provider if may_fail_over and possible_providers(known, mail) else None
        if provider is None:
            if named:
                reasons.append(Reason(code="unknown_provider", field="provider", message="names no enabled provider"))
            else:
                message = "no provider is configured; an operator must run `postroom apply`"
                reasons.append(Reason(code="no_provider", field=None, message=message))
            return None
        if classified and not provider.phi_allowed:
            own_sender = None if request.addresses.sender else tenant.sender
            allowed = None if named else await self.claims.provider_for_phi(connection, tenant, own_sender)
            if allowed is None:
                message = f"this mail holds classified values, and provider {provider.name} is not phi_allowed"
                reasons.append(Reason(code="phi_not_allowed", field="provider", message=message))
            provider = allowed or provider
        for header, address in (*([("from", sender.address)] if sender else ()), *request.other_senders):
            if not provider.may_send_as(address):
                message = f"is not among the senders of provider {provider.name}"
                reasons.append(Reason(code="sender_not_allowed", field=header, message=message))
        return provider


def _encoded_size(request: MessageRequest, rendered: RenderResult | None, file_sizes: Sequence[int]) -> int:
    if request.submitted:
        return request.submitted.mime.size
    texts = (rendered.content.text, rendered.content.html) if rendered else ()
    return estimate_mail_size((*texts, request.email.calendar), file_sizes)


def _provider_problems(provider: Provider, size: int, submitted: SubmittedMail | None) -> Iterator[Reason]:
    if (limit := provider.max_mail_bytes) and size > limit:
        message = f"provider {provider.name} takes at most {describe_limit(limit)}"
        yield Reason(code="too_large", field=None if submitted else "attachments", message=message)
    if submitted and provider.relays_mime is False:
        for obstacle in submitted.obstacles:
            message = f"{obstacle.message}, and would not survive provider {provider.name}, which rebuilds every mail"
            yield obstacle.model_copy(update={"message": message})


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
