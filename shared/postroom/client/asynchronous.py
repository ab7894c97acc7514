"""The client for asyncio."""

import asyncio
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel, TypeAdapter

from postroom.broker.topology import EMAIL_SEND, EMAIL_SEND_BULK
from postroom.client.amqp import AmqpCarrier
from postroom.client.encoding import Encoded, encode
from postroom.commands import MAX_COMMAND_BYTES, MAX_COMMANDS, Email
from postroom.errors import PostroomError
from postroom.results import Result
from postroom.settings import BrokerSettings

_RESULTS = TypeAdapter(list[Result])


@dataclass(frozen=True, slots=True)
class Receipt:
    idempotency_key: str
    result: Result | None
    """None unless you waited for it."""


class UnconfirmedError(PostroomError):
    """The commands may or may not have arrived. Sending them again under `idempotency_keys` doubles none."""

    def __init__(self, message: str, idempotency_keys: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.idempotency_keys = list(idempotency_keys)


def _batches(commands: Sequence[Encoded]) -> Iterator[list[Encoded]]:
    batch: list[Encoded] = []
    size = 0
    for command in commands:
        if batch and (len(batch) == MAX_COMMANDS or size + len(command.json) > MAX_COMMAND_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(command)
        size += len(command.json)
    if batch:
        yield batch


class AsyncClient:
    """Connects on first use and after any loss. One client serves any number of tasks.

    `url` is RabbitMQ's, by default POSTROOM_BROKER_URL; its user is the producer. `timeout` is how many seconds
    a call keeps trying, for each 1,000 commands.
    """

    def __init__(self, url: str | None = None, *, timeout: float = 30) -> None:
        settings = BrokerSettings.read(os.environ if url is None else {"POSTROOM_BROKER_URL": url})
        self._carrier = AmqpCarrier(settings.broker_url)
        self._timeout = timeout

    async def send(self, email: Email, *, bulk: bool = False, wait: bool = False) -> Receipt:
        """Returns once the broker has the command on disk or, with `wait`, once Postroom has answered."""
        return (await self.send_many([email], bulk=bulk, wait=wait))[0]

    async def send_many(self, emails: Iterable[Email], *, bulk: bool = False, wait: bool = False) -> list[Receipt]:
        """As `send`, in arrays, which is several times faster."""
        return await self._submit(EMAIL_SEND_BULK if bulk else EMAIL_SEND, emails, wait)

    async def _submit(self, routing_key: str, commands: Iterable[BaseModel], wait: bool) -> list[Receipt]:
        encoded = [encode(command) for command in commands]
        for position, command in enumerate(encoded):
            if len(command.json) > MAX_COMMAND_BYTES:
                raise PostroomError(f"command {position} is over {MAX_COMMAND_BYTES:,} bytes, so none was sent")
        receipts = []
        for batch in _batches(encoded):
            body = b"[%b]" % b",".join(command.json for command in batch)
            try:
                async with asyncio.timeout(self._timeout):
                    reply = await self._carrier.carry(routing_key, body, wait=wait)
            except TimeoutError:
                silent = "RabbitMQ or Postroom did not answer" if wait else "RabbitMQ did not confirm"
                keys = [command.idempotency_key for command in encoded]
                raise UnconfirmedError(f"{silent} within {self._timeout:g} seconds", keys) from None
            results: Sequence[Result | None] = _RESULTS.validate_json(reply) if reply else [None] * len(batch)
            receipts += [Receipt(one.idempotency_key, result) for one, result in zip(batch, results, strict=True)]
        return receipts

    async def close(self) -> None:
        await self._carrier.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
