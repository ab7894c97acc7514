"""Resend posts only that a mail has come. Its API then gives a link, from which the mail is downloaded."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import httpx

from postroom.wire.tls import https_context
from postroom_core.events.signing import read_keys
from postroom_core.inbound.arrivals import MAX_MAIL_BYTES
from postroom_core.inbound.json_fields import JsonFields
from postroom_core.inbound.sources.vendors import ResendSource
from postroom_core.inbound.statuses import InboundReason
from postroom_core.mime.mail import File
from postroom_core.outbound.address_guard import GuardedTransport, GuardSettings
from postroom_core.runtime.resources import Runtime
from postroom_webhooks.inbound.rebuild import HeaderField, header_fields, rebuild, with_missing
from postroom_webhooks.inbound.vendor import (
    MAX_NOTICE_BYTES,
    InboundPost,
    InboundVendor,
    NoMailError,
    PostedMail,
    bytes_of,
    parse,
    read_json,
    text_of,
)
from postroom_webhooks.verifiers.resend import check_svix_signature, recent_svix_timestamp

FETCH_SECONDS = 60
# Resend retries a post for a little more than a day. Until this age, a 404 may come from another account's key.
GIVE_UP_AFTER = timedelta(hours=12)
MAX_FILES = 100

_EMAIL_ID = re.compile(r"[\w-]{1,200}", re.ASCII)
_HEADERS = {"User-Agent": "Postroom", "Accept-Encoding": "identity"}


class _NotFoundError(NoMailError):
    pass


class _TooLargeError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Description:
    """What the API says of a mail. With a `download_url`, the other fields are left empty."""

    download_url: str = ""
    headers: tuple[HeaderField, ...] = ()
    text: str = ""
    html: str = ""
    has_files: bool = False


class Resend(InboundVendor[ResendSource]):
    max_post_bytes = MAX_NOTICE_BYTES

    def __init__(self, runtime: Runtime, http: httpx.AsyncClient) -> None:
        super().__init__(runtime, http)
        guard = GuardedTransport(runtime.settings(GuardSettings))
        self._api = httpx.AsyncClient(verify=https_context(), headers=_HEADERS, timeout=None)
        # A link comes from outside. This client never has the API key, and reaches no internal address.
        self._links = httpx.AsyncClient(transport=guard, headers=_HEADERS, timeout=None, trust_env=False)
        for client in (self._api, self._links):
            runtime.cleanups.push_async_callback(client.aclose)

    def check_headers(self, source: ResendSource, headers: Mapping[str, str]) -> bool:
        recent_svix_timestamp(headers)
        return False

    async def receive(self, post: InboundPost[ResendSource]) -> PostedMail | None:
        keys = read_keys(self.runtime.credentials, post.source.webhook_secret_env)
        check_svix_signature(post.headers, post.body, keys)
        event = read_json(post.body)
        if (mail := read_event(event)) is None:
            return None
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                return (await self._fetch(post, mail)).within_limit()
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            raise NoMailError(f"cannot fetch the mail from Resend ({type(error).__name__})") from None
        except _TooLargeError:
            return replace(mail, problem=InboundReason.TOO_LARGE)
        except _NotFoundError:
            if (created := event["created_at"].timestamp) is None or datetime.now(UTC) - created < GIVE_UP_AFTER:
                raise
            advice = "Resend does not find the mail; the key in secret_env must be of the account that received it"
            return replace(mail, problem=InboundReason.UNREADABLE, advice=advice)

    async def _fetch(self, post: InboundPost[ResendSource], mail: PostedMail) -> PostedMail:
        # Without this parameter, the answer would hold each inline image.
        answer = await self._ask(post, f"{mail.id.decode()}?html_format=cid")
        described = await parse(len(answer), read_description, answer)
        if described.download_url:
            return replace(mail, raw=await self._download(post, described.download_url, MAX_MAIL_BYTES))
        files: list[File] = []
        room = MAX_MAIL_BYTES
        if described.has_files:
            listed = read_json(await self._ask(post, f"{mail.id.decode()}/attachments?limit={MAX_FILES}"))
            for one in listed["data"].items[:MAX_FILES]:
                content = await self._download(post, one["download_url"].text, room)
                if (room := room - len(content)) < 0:
                    break
                files.append(File(one["filename"].text, one["content_type"].text, content, one["content_id"].text))
            if room < 0 or listed["has_more"].is_true:
                mail = replace(mail, problem=InboundReason.TOO_LARGE)
        raw = await parse(post.downloads.size, rebuild, described.headers, described.text, described.html, files)
        return replace(mail, raw=raw, advice="Resend's API gave no raw mail (raw is null)")

    async def _ask(self, post: InboundPost[ResendSource], path: str) -> bytes:
        login = {"Authorization": f"Bearer {self.runtime.credentials.read(post.source.secret_env)}"}
        async with self._api.stream("GET", f"{post.source.base_url}/emails/receiving/{path}", headers=login) as reply:
            if reply.status_code != 200:
                hint = "; secret_env must hold a key with full access" if reply.status_code in (401, 403, 404) else ""
                error = _NotFoundError if reply.status_code == 404 else NoMailError
                raise error(f"Resend's API answered {reply.status_code}{hint}")
            answer = await post.downloads.read(reply.aiter_raw(), stop_past=2 * MAX_MAIL_BYTES)
        if len(answer) > 2 * MAX_MAIL_BYTES:
            raise _TooLargeError
        return answer

    async def _download(self, post: InboundPost[ResendSource], url: str, limit: int) -> bytes:
        """It follows no redirect, and unpacks no compressed answer, whose size would have no bound."""
        if httpx.URL(url).scheme not in ("https", httpx.URL(post.source.base_url).scheme):
            raise NoMailError("Resend's download link is not an https URL")
        async with self._links.stream("GET", url) as reply:
            if reply.status_code != 200:
                raise NoMailError(f"Resend's download link answered {reply.status_code}")
            if reply.headers.get("content-encoding", "identity") != "identity":
                raise NoMailError("Resend's download link answered with compressed content")
            return await post.downloads.read(reply.aiter_raw(), stop_past=limit)


def read_event(event: JsonFields) -> PostedMail | None:
    """The mail holds only the headers that the event names. An endpoint may also get events about sent mail."""
    data = event["data"]
    if event["type"].text != "email.received":
        return None
    if not _EMAIL_ID.fullmatch(data["email_id"].text):
        raise NoMailError("the event has no usable email_id")
    recipients = [address for field in ("to", "cc", "bcc", "received_for") for address in data[field].texts]
    return PostedMail(id=data["email_id"].text.encode(), raw=rebuild(_named_headers(data)), recipients=recipients)


def read_description(answer: bytes) -> Description:
    fields = read_json(answer)
    if url := fields["raw"]["download_url"].text:
        return Description(url)
    given = fields["headers"].fields.items()
    headers = header_fields((JsonFields(name), value) for name, values in given for value in values.items)
    headers = with_missing(headers, _named_headers(fields))
    if not headers:
        raise NoMailError("the answer of Resend's API is not a received mail")
    text, html = text_of(fields["text"]), text_of(fields["html"])
    return Description("", tuple(headers), text, html, bool(fields["attachments"].items))


def _named_headers(fields: JsonFields) -> list[HeaderField]:
    names = ("From", "To", "Cc", "Reply-To", "Subject", "Message-ID")
    values = (b", ".join(map(bytes_of, fields[name.lower().replace("-", "_")].items)) for name in names)
    return [(name.encode(), value) for name, value in zip(names, values, strict=True) if value]
