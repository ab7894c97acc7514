"""Verifies a vendor's post of a received mail, stores the mail, and only then answers 200."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import httpx
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from postroom.addresses import address_key, one_line
from postroom_core.config.cache import ConfigCache
from postroom_core.inbound.arrivals import MAX_MAIL_BYTES, MAX_RECIPIENTS, Arrival, Envelope, store_arrival
from postroom_core.inbound.recipients import KnownRecipients, known_recipients
from postroom_core.inbound.sources.section import load_sources
from postroom_core.inbound.sources.source import Source
from postroom_core.inbound.statuses import InboundReason
from postroom_core.inbound.verifier import VerificationError
from postroom_core.runtime.group_commit import GroupCommitter
from postroom_core.runtime.http_server import check_body_size
from postroom_core.runtime.logs import log
from postroom_core.runtime.resources import Runtime
from postroom_webhooks.held_bytes import HeldBytes
from postroom_webhooks.inbound.mailgun import Mailgun
from postroom_webhooks.inbound.postmark import Postmark
from postroom_webhooks.inbound.resend import Resend
from postroom_webhooks.inbound.sendgrid import SendGrid
from postroom_webhooks.inbound.ses import Ses
from postroom_webhooks.inbound.vendor import SMALL_POST_BYTES, InboundPost, InboundVendor, PostedMail

VENDORS: dict[str, type[InboundVendor[Any]]] = {
    "ses": Ses,
    "postmark": Postmark,
    "sendgrid": SendGrid,
    "mailgun": Mailgun,
    "resend": Resend,
}

# All kinds together can take half of the role's connections, which leaves the rest to events and unsubscribes.
MAX_POSTS_PER_KIND = 100
# There are two rooms of this size, so that posts which anybody can send never keep out those with a password.
MAX_HELD_BYTES = 128 * 1024 * 1024
MAX_LISTED_RECIPIENTS = 1000
MAX_ADDRESS_LENGTH = 320
# A vendor cannot be asked to repeat a mail for its other recipients, as an SMTP client can, so smaller mail gets more.
MAX_COPIES = 100
MAX_COPIED_BYTES = MAX_RECIPIENTS * MAX_MAIL_BYTES


class InboundHooks:
    def __init__(self, runtime: Runtime, http: httpx.AsyncClient) -> None:
        self._runtime = runtime
        self._sources = ConfigCache(load_sources)
        self._recipients = known_recipients(runtime.keyring)
        self._lookups = GroupCommitter(self._look_up, limit=MAX_POSTS_PER_KIND * len(VENDORS))
        self._vendor_for = cache(lambda kind: VENDORS[kind](runtime, http))
        self._in_progress: Counter[str] = Counter()
        self._proved, self._unproved = HeldBytes(SMALL_POST_BYTES), HeldBytes(SMALL_POST_BYTES)
        # Writing a large mail takes a while, and must leave connections for the role's other work.
        self._writers = asyncio.Semaphore(max(1, runtime.database.pool_size // 2))

    async def _look_up(self, names: Sequence[str]) -> list[Source | None]:
        async with self._runtime.database.autocommit() as connection:
            sources = await self._sources.current(connection)
        return [sources.get(name) for name in names]

    async def receive(self, request: Request) -> Response:
        kind = request.path_params["kind"]
        source = await self._lookups.submit(request.path_params["source"]) if kind in VENDORS else None
        if source is None or source.kind != kind:
            raise HTTPException(404, "there is no inbound source of that kind and name")
        request.state.provider = source.name
        try:
            stored = await self._take(request, source, self._vendor_for(kind))
        except HTTPException as refusal:
            log.warning("webhook_refused", kind=f"inbound_{kind}", provider=source.name, reason=refusal.detail)
            # A slow body may be the fault of our own network, and not every vendor retries after a 408.
            raise HTTPException(503 if refusal.status_code == 408 else refusal.status_code, refusal.detail) from None
        return PlainTextResponse("stored\n" if stored else "not a mail\n")

    async def _take(self, request: Request, source: Source, vendor: InboundVendor[Any]) -> bool:
        held = self._proved if vendor.check_headers(source, request.headers) else self._unproved
        with (
            self._counted(source.kind),
            held.reader(MAX_HELD_BYTES) as reader,
            self._proved.reader(MAX_HELD_BYTES) as downloads,
        ):
            check_body_size(int(request.headers.get("content-length", 0)), vendor.max_post_bytes)
            body = await reader.read(request.stream(), stop_past=vendor.max_post_bytes)
            check_body_size(len(body), vendor.max_post_bytes)
            mail = await vendor.receive(InboundPost(source, request.headers, body, downloads))
            del body
            if mail is None:
                log.info("inbound_post_ignored", source=source.name)
                return False
            await self._store(source, mail)
        if mail.problem or mail.advice:
            log.warning("inbound_mail_not_original", source=source.name, problem=mail.problem, reason=mail.advice)
        return True

    @contextmanager
    def _counted(self, kind: str) -> Iterator[None]:
        if self._in_progress[kind] >= MAX_POSTS_PER_KIND:
            raise HTTPException(503, "too many posts at once; try again later")
        self._in_progress[kind] += 1
        try:
            yield
        finally:
            self._in_progress[kind] -= 1

    async def _store(self, source: Source, mail: PostedMail) -> None:
        async with self._writers, self._runtime.database.transaction() as connection:
            recipients = choose_recipients(await self._recipients.current(connection), mail.recipients)
            copies = min(MAX_COPIES, MAX_COPIED_BYTES // max(len(mail.raw), 1))
            if len(recipients) > copies:
                log.warning("inbound_recipients_left_out", source=source.name, count=len(recipients) - copies)
            envelopes = [
                Envelope(
                    recipient=recipient,
                    sender=None if mail.sender is None else _bare(mail.sender),
                    authserv_id=source.authserv_id,
                    checks=mail.checks,
                    problem=mail.problem and mail.problem.value,
                )
                for recipient in recipients[:copies]
            ]
            # A later post may bring the whole mail, which must not count as a repeat of this one.
            id = mail.id + b" unreadable" if mail.problem is InboundReason.UNREADABLE else mail.id
            arrival = Arrival(source.name, id, envelopes, mail.raw, mail.content_hash)
            if not await store_arrival(connection, self._runtime.keyring, arrival):
                raise VerificationError("the signature has been used for another mail")


def choose_recipients(known: KnownRecipients, listed: Sequence[str]) -> list[str | None]:
    """Returns the addresses that get a copy of the mail.

    The vendor has accepted the mail, so if no address is known the first is returned, and an operator sees the mail.
    """
    addresses = list(filter(None, map(_bare, listed[:MAX_LISTED_RECIPIENTS])))
    chosen: dict[object, str | None] = {}
    for address in filter(known.includes, addresses):
        chosen.setdefault(known.tokens.read_address(address) or _mailbox(known, address), address)
    return list(chosen.values()) or [next(iter(addresses), None)]


def _mailbox(known: KnownRecipients, address: str) -> object:
    """The addresses that a route spells out are aliases. Those that match a pattern, as in claim-*@, are not."""
    route, key = known.route(address), address_key(address)
    return route if route and key in route.to else key


def _bare(address: str) -> str:
    """Takes an address out of its angle brackets, before which some vendors leave a name."""
    return one_line(address.rpartition("<")[2][:MAX_ADDRESS_LENGTH]).strip().removesuffix(">")
