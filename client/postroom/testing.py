"""Clients for an application's own tests. They are the real clients, over a transport that keeps commands in memory."""

import json
import threading
import uuid
import warnings
from collections.abc import Callable, Coroutine, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from pydantic_core import to_json

from postroom import validation
from postroom.client.asynchronous import AsyncClient
from postroom.client.blocking import Client, T
from postroom.client.transport import Batch, ClientTransport, Query
from postroom.commands import (
    DEFAULT_TENANT,
    EMAIL_SEND_BULK,
    MAX_FILE_BYTES,
    MAX_REQUEST_BYTES,
    NOTIFICATION_SEND,
    CommandPart,
    Email,
)
from postroom.enums import Category, Lane
from postroom.errors import ApiError
from postroom.headers import header_problems
from postroom.messages import Message, MessageStatus
from postroom.notifications import Notification, User
from postroom.results import Reason, Refusal, Result, ResultStatus, Upload
from postroom.wire.sealing import PublicJwk

__all__ = ["FakeAsyncClient", "FakeClient"]


class FakeAsyncClient(AsyncClient):
    """Stands in for an `AsyncClient`. It takes the same arguments, and never connects."""

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        sealing_key: PublicJwk | None = None,
        timeout: float = 30,
    ) -> None:
        self.sent: list[Any] = []
        """Each accepted `Email` and `Notification`, oldest first. Repeated and refused commands are not among them."""
        self.uploads: dict[str, bytes] = {}
        """The content of each upload, by its id."""
        self._transport = _MemoryTransport(self.sent, self.uploads)
        if url and url.lower().startswith("http"):
            self._transport.max_bytes_with_files = MAX_REQUEST_BYTES


class FakeClient(Client):
    """Stands in for a `Client`, as `FakeAsyncClient` does. It starts no thread, so it need not be closed."""

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        sealing_key: PublicJwk | None = None,
        timeout: float = 30,
    ) -> None:
        self._client, self._lock = FakeAsyncClient(url), threading.Lock()
        self.sent, self.uploads = self._client.sent, self._client.uploads

    def _call(self, work: Callable[[AsyncClient], Coroutine[Any, Any, T]]) -> T:
        # The transport never waits, so the coroutine finishes in its first step and needs no event loop.
        with self._lock:
            try:
                work(self._client).send(None)
            except StopIteration as finished:
                result: T = finished.value
        return result

    def close(self) -> None:
        """There is nothing to close."""


class _MemoryTransport(ClientTransport):
    def __init__(self, sent: list[Any], uploads: dict[str, bytes]) -> None:
        self._sent = sent
        self._uploads = uploads
        self._keys: dict[tuple[type, str, str], tuple[bytes, Result]] = {}
        self._messages: list[Message] = []
        self._templates: set[str] = set()

    async def submit(self, routing_key: str, batch: Batch, *, wait: bool) -> bytes:
        results = []
        for command, encoded in batch:
            try:
                results.append(self._accept(routing_key, command, json.loads(encoded, parse_float=Decimal)))
            except Refusal as refusal:
                results.append(Result(status=ResultStatus.REFUSED, reasons=refusal.reasons))
                if not wait:
                    # Code that does not wait rarely reads the result, so its test would not show what went wrong.
                    problems = "; ".join(f"{reason.field}: {reason.message}" for reason in refusal.reasons)
                    warnings.warn(f"Postroom would refuse this command. {problems}", stacklevel=1)
        return to_json(results)

    def _accept(self, routing_key: str, original: CommandPart, fields: dict[str, Any]) -> Result:
        command = (Notification if routing_key == NOTIFICATION_SEND else Email).model_validate(fields)
        key = (type(command), command.tenant or DEFAULT_TENANT, fields["idempotency_key"])
        fingerprint = validation.content_fingerprint(fields)
        if key in self._keys:
            first_fingerprint, first = self._keys[key]
            if fingerprint != first_fingerprint:
                raise Refusal([validation.KEY_CONFLICT])
            return first.model_copy(update={"status": ResultStatus.DUPLICATE})
        if reasons := list(_problems(command)):
            raise Refusal(reasons)
        id, rfc_message_id = str(len(self._keys) + 1), None
        if isinstance(command, Email):
            self._messages.append(_queued_message(id, command, bulk=routing_key == EMAIL_SEND_BULK))
            rfc_message_id = self._messages[-1].rfc_message_id
        result = Result(status=ResultStatus.QUEUED, message_id=id, rfc_message_id=rfc_message_id)
        self._keys[key] = fingerprint, result
        self._sent.append(original.model_copy(deep=True))
        return result

    async def request(self, method: str, path: str, body: bytes | None = None, query: Query | None = None) -> bytes:
        if path == "uploads" and body is not None:
            if len(body) > MAX_FILE_BYTES:
                raise ApiError(f"a file may hold at most {MAX_FILE_BYTES:,} bytes", 413)
            self._uploads[id := f"up_{uuid.uuid4().hex}"] = body
            return to_json(Upload(id=id, size=len(body), expires_at=datetime.now(UTC) + timedelta(days=7)))
        if path == "templates" and body:
            name = json.loads(body)["name"]
            created = name not in self._templates
            self._templates.add(name)
            return to_json({"created": created})
        if path == "inbound":
            return to_json({"items": [], "next_cursor": None})
        if path == "emails" and query:
            found = [message for message in reversed(self._messages) if _matches(message, query)]
            start = int(query.get("cursor", 0))
            end = start + int(query["limit"])
            return to_json({"items": found[start:end], "next_cursor": end if end < len(found) else None})
        for at, message in enumerate(self._messages):
            if path == f"emails/{message.id}/cancel":
                self._messages[at] = _cancelled(message)
            if path.removesuffix("/cancel") == f"emails/{message.id}":
                return to_json(self._messages[at])
        raise ApiError("there is no such message", 404)


def _with_answer_defaults(email: Email) -> Email:
    """No mail has been received here, so an answer gets placeholders for what the server would take from it."""
    if validation.lacks_answer_subject(email):
        email = email.model_copy(update={"subject": "Re:"})
    if email.in_reply_to is not None and not (email.to or email.envelope):
        email = email.model_copy(update={"to": "sender@example.com"})
    return email


def _problems(command: Email | Notification) -> Iterator[Reason]:
    if isinstance(command, Email):
        command = _with_answer_defaults(command)
        yield from validation.answer_problems(command)
        addresses = validation.read_addresses(command)
        yield from addresses.reasons
        yield from validation.content_problems(command, may_be_empty=bool(command.envelope))
        yield from validation.recipient_count_problems(command.category or Category.TRANSACTIONAL, addresses)
        yield from header_problems(command.headers)
    else:
        if not command.recipients:
            yield validation.NO_RECIPIENTS
        for position, recipient in enumerate(command.recipients):
            if isinstance(recipient, User):
                yield from validation.address_problems(recipient, f"recipients[{position}]")
        yield from validation.payload_problems(command)
    yield from validation.schedule_problems(command.send_after, command.expires_at)


def _matches(message: Message, query: Query) -> bool:
    exact = all(getattr(message, name) == query[name] for name in query.keys() & {"idempotency_key", "rfc_message_id"})
    return exact and (message.idempotency_key or "").startswith(str(query.get("key_prefix", "")))


def _cancelled(message: Message) -> Message:
    status = {"status": MessageStatus.CANCELLED}
    recipients = [one.model_copy(update=status) for one in message.recipients]
    ended = {"next_attempt_at": None, "finished_at": message.finished_at or datetime.now(UTC), "recipients": recipients}
    return message.model_copy(update=status | ended)


def _queued_message(id: str, email: Email, *, bulk: bool) -> Message:
    """Fields that only a server could know are None, or hold a placeholder where None is not allowed."""
    email = _with_answer_defaults(email)
    addresses, now, record = validation.read_addresses(email), datetime.now(UTC), email.linked_record
    known = {
        **{name: getattr(email, name, None) for name in Message.model_fields},
        "id": id,
        "status": "QUEUED",
        "tenant": email.tenant or DEFAULT_TENANT,
        "category": email.category or Category.TRANSACTIONAL,
        "lane": Lane.BULK if bulk or email.category is Category.MARKETING else Lane.URGENT,
        "rfc_message_id": email.rfc_message_id or f"<{id}@example.com>",
        "sender": addresses.sender.address if addresses.sender else "fake@example.com",
        "provider": email.provider or "fake",
        "linked_record": record and {"table": record.table, "id": str(record.id)},
        "created_at": now,
        "next_attempt_at": email.send_after or now,
        "recipients": [{**one._asdict(), "status": "QUEUED", "reason": None} for one in addresses.recipients],
    }
    placeholders = {"producer": "default", "body_sha256": "", "classified": False, "over_quota": False}
    return Message.model_validate(known | placeholders | {"attempts": [], "events": []})
