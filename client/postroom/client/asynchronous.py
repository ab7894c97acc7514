"""The client for asyncio."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote, urlsplit

from pydantic import BaseModel, TypeAdapter
from pydantic_core import from_json, to_json

from postroom.client.amqp import AmqpCarrier
from postroom.client.errors import ApiError, UnconfirmedError
from postroom.commands import EMAIL_SEND, EMAIL_SEND_BULK, MAX_COMMAND_BYTES, NOTIFICATION_SEND, Email
from postroom.errors import PostroomError
from postroom.messages import Message, MessageSummary
from postroom.notifications import Notification
from postroom.results import Result
from postroom.wire.encoding import array_json, encode, in_arrays
from postroom_core.runtime.settings import ApiKeySettings, BrokerSettings

if TYPE_CHECKING:
    from postroom.client.http import HttpCarrier

_RESULTS = TypeAdapter(list[Result])
_PAGE_SIZE = 200


@dataclass(frozen=True, slots=True)
class Receipt:
    idempotency_key: str
    result: Result | None
    """None unless you waited for it. Over HTTP it is always there."""


def _carrier(url: str | None, api_key: str | None) -> "AmqpCarrier | HttpCarrier":
    if url and urlsplit(url).scheme in ("http", "https"):
        # Here, so that a producer on the broker does not pay for loading httpx.
        from postroom.client.http import HttpCarrier

        given = os.environ if api_key is None else {"POSTROOM_API_KEY": api_key}
        return HttpCarrier(url, ApiKeySettings.read(given).api_key)
    if api_key is not None:
        raise PostroomError("an API key goes with the API's URL, which starts with https:// or http://")
    return AmqpCarrier(BrokerSettings.read(os.environ if url is None else {"POSTROOM_BROKER_URL": url}).broker_url)


class AsyncClient:
    """Connects on first use and after any loss. One client serves any number of tasks.

    `url` is RabbitMQ's, by default POSTROOM_BROKER_URL, whose user is the producer. Or it is the API's, with
    `api_key`, by default POSTROOM_API_KEY; lookups and templates need that. `timeout` is how many seconds a call
    keeps trying, for each 1,000 commands.
    """

    def __init__(self, url: str | None = None, *, api_key: str | None = None, timeout: float = 30) -> None:
        self._carrier = _carrier(url, api_key)
        self._timeout = timeout

    async def send(self, email: Email, *, bulk: bool = False, wait: bool = False) -> Receipt:
        """Returns once the broker has the command on disk or, with `wait`, once Postroom has answered."""
        return (await self.send_many([email], bulk=bulk, wait=wait))[0]

    async def send_many(self, emails: Iterable[Email], *, bulk: bool = False, wait: bool = False) -> list[Receipt]:
        """As `send`, in arrays, which is several times faster."""
        return await self._submit(EMAIL_SEND_BULK if bulk else EMAIL_SEND, emails, wait)

    async def notify(self, notification: Notification, *, wait: bool = False) -> Receipt:
        return (await self.notify_many([notification], wait=wait))[0]

    async def notify_many(self, notifications: Iterable[Notification], *, wait: bool = False) -> list[Receipt]:
        return await self._submit(NOTIFICATION_SEND, notifications, wait)

    async def get_email(self, id: str) -> Message:
        """With its attempts and events. An unknown id raises ApiError with status 404."""
        return Message.model_validate_json(await self._ask("GET", f"emails/{quote(id, safe='')}"))

    async def find_emails(
        self,
        *,
        idempotency_key: str | None = None,
        key_prefix: str | None = None,
        rfc_message_id: str | None = None,
        limit: int = 50,
    ) -> list[MessageSummary]:
        """Newest first. All that is given must hold."""
        given = {"idempotency_key": idempotency_key, "key_prefix": key_prefix, "rfc_message_id": rfc_message_id}
        query: dict[str, str | int] = {name: value for name, value in given.items() if value is not None}
        found: list[MessageSummary] = []
        while len(found) < limit:
            query["limit"] = min(limit - len(found), _PAGE_SIZE)
            page = from_json(await self._ask("GET", "emails", query=query))
            found += map(MessageSummary.model_validate, page["items"])
            if page["next_cursor"] is None:
                break
            query["cursor"] = page["next_cursor"]
        return found

    async def ensure_template(self, name: str, *, subject: str, body: str, **fields: Any) -> bool:
        """Creates it unless the name is taken, and says whether it did. It never overwrites and never approves.

        `fields` are a template's other keys in the configuration file, such as `variables` and `category`.
        """
        template = to_json({"name": name, "subject": subject, "body": body, **fields})
        return bool(from_json(await self._ask("POST", "templates", body=template))["created"])

    async def _ask(
        self, method: str, path: str, *, body: bytes | None = None, query: Mapping[str, str | int] | None = None
    ) -> bytes:
        if isinstance(self._carrier, AmqpCarrier):
            raise PostroomError("the broker only takes commands; make a client with the API's URL and a key for this")
        try:
            async with asyncio.timeout(self._timeout):
                return await self._carrier.request(method, path, body=body, query=query)
        except TimeoutError:
            raise ApiError(f"the API did not answer within {self._timeout:g} seconds", 503) from None

    async def _submit(self, routing_key: str, commands: Iterable[BaseModel], wait: bool) -> list[Receipt]:
        encoded = [encode(command) for command in commands]
        for position, command in enumerate(encoded):
            if len(command.json) > MAX_COMMAND_BYTES:
                raise PostroomError(f"command {position} is over {MAX_COMMAND_BYTES:,} bytes, so none was sent")
        receipts = []
        for batch in in_arrays(encoded, MAX_COMMAND_BYTES):
            try:
                async with asyncio.timeout(self._timeout):
                    reply = await self._carrier.carry(routing_key, array_json(batch), wait=wait)
            except TimeoutError:
                silent = f"{self._carrier.silence(wait=wait)} within {self._timeout:g} seconds"
                raise UnconfirmedError(silent, [command.idempotency_key for command in encoded]) from None
            results: Sequence[Result | None] = _RESULTS.validate_json(reply) if reply else [None] * len(batch)
            receipts += [Receipt(key, result) for (key, _), result in zip(batch, results, strict=True)]
        return receipts

    async def close(self) -> None:
        await self._carrier.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
