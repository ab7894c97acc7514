"""Publishes to RabbitMQ. Each message is either confirmed by the broker or raises an error."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection
from aiormq.exceptions import (
    AMQPError,
    AuthenticationError,
    ChannelAccessRefused,
    ChannelInvalidStateError,
    ChannelNotFoundEntity,
    ChannelPreconditionFailed,
    ConnectionNotAllowed,
    InvalidFrameError,
    ProbableAuthenticationError,
    PublishError,
)
from pamqp.exceptions import AMQPInternalError

from postroom.errors import PostroomError
from postroom.wire.connection import connect_to_broker
from postroom.wire.sealing import JSON

CONFIRM_SECONDS = 30
# A broker with an alarm reads nothing, so it never answers a request to close.
CLOSE_SECONDS = 1
BLOCKED_POLL_SECONDS = 0.25

_SIZE_LIMIT = re.compile(r"is larger than (?:configured )?max size (\d+)")


class BrokerError(PostroomError):
    """RabbitMQ did not confirm a message. It may have arrived all the same."""


class BlockedError(BrokerError):
    """RabbitMQ has stopped reading from publishers. A message that was already sent arrives when the alarm ends."""

    def __init__(self) -> None:
        super().__init__("RabbitMQ blocks publishers, as it has a memory or disk alarm")


class RejectedError(BrokerError):
    """RabbitMQ rejected a message, so it certainly did not arrive. Sending it again would not help."""


class ForbiddenError(RejectedError):
    """The user lacks a permission on the virtual host."""


class UnroutableError(RejectedError):
    """No queue is bound for a message."""


class TooLargeError(RejectedError):
    """A message is over RabbitMQ's `max_message_size`."""


def login_problem(error: BaseException) -> str | None:
    if isinstance(error, AuthenticationError | ProbableAuthenticationError):
        return "RabbitMQ refused the user or password in POSTROOM_BROKER_URL"
    refused_in_aiormq_6 = isinstance(error, AMQPInternalError) and "OpenOk" in str(error)
    if isinstance(error, ConnectionNotAllowed | InvalidFrameError) or refused_in_aiormq_6:
        return "RabbitMQ has no such virtual host for the user in POSTROOM_BROKER_URL"
    return None


def _broker_error(error: BaseException, size: int) -> BrokerError:
    if problem := login_problem(error):
        return RejectedError(problem)
    limit = _SIZE_LIMIT.search(str(error)) if isinstance(error, ChannelPreconditionFailed) else None
    # The channel closes, so every other unconfirmed message gets the error of the one that is too large.
    if limit and size > int(limit[1]):
        return TooLargeError(f"the message is over RabbitMQ's max_message_size of {int(limit[1]):,} bytes")
    return BrokerError(f"RabbitMQ did not confirm the message ({type(error).__name__})")


async def _is_blocked(connection: AbstractConnection) -> bool:
    """aio-pika has no callback for `connection.blocked`, but `ready` waits for as long as the block lasts."""
    if connection.transport is None or connection.transport.connection.is_closed:
        return False
    try:
        async with asyncio.timeout(0):
            await connection.transport.ready()
    except TimeoutError:
        return True
    return False


class Publisher:
    """Connects on first use, and again after a lost connection. During an alarm it fails without waiting."""

    def __init__(self, url: str, on_connect: Callable[[AbstractChannel], Awaitable[None]] | None = None) -> None:
        self._url = url
        self._on_connect = on_connect
        self._connection: AbstractConnection | None = None
        self._channel: AbstractChannel | None = None
        self._connecting = asyncio.Lock()
        self._blocked = False
        self._alarm_watcher: asyncio.Task[None] | None = None
        self._deadlines: set[asyncio.Timeout] = set()

    async def publish(
        self,
        exchange: str,
        routing_key: str,
        body: bytes,
        *,
        mandatory: bool = True,
        content_type: str = JSON,
        **properties: Any,
    ) -> None:
        """`properties` are those of an AMQP message, such as `message_id` and `reply_to`."""
        message = aio_pika.Message(
            body, content_type=content_type, delivery_mode=aio_pika.DeliveryMode.PERSISTENT, **properties
        )
        if self._blocked:
            raise BlockedError
        deadline = asyncio.timeout(CONFIRM_SECONDS)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                target = await (await self._open_channel()).get_exchange(exchange, ensure=False)
                await target.publish(message, routing_key, mandatory=mandatory)
        except (PublishError, ChannelNotFoundEntity):
            raise UnroutableError(f"RabbitMQ has no queue for {routing_key}; run `postroom migrate`") from None
        except ChannelAccessRefused:
            raise ForbiddenError("RabbitMQ does not let the user in POSTROOM_BROKER_URL publish this") from None
        except (AMQPError, AMQPInternalError, ChannelInvalidStateError, OSError) as error:
            raise (BlockedError() if self._blocked else _broker_error(error, len(body))) from None
        except asyncio.CancelledError:
            # aiormq cancels the calls that were waiting on a connection it has lost.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise BrokerError("RabbitMQ did not confirm the message (the connection was lost)") from None
        finally:
            self._deadlines.discard(deadline)

    async def _watch_for_alarms(self, connection: AbstractConnection) -> None:
        while connection.transport and not connection.transport.connection.is_closed:
            self._blocked = await _is_blocked(connection)
            if self._blocked:
                for deadline in self._deadlines:
                    if not deadline.expired():
                        deadline.reschedule(0)
            await asyncio.sleep(BLOCKED_POLL_SECONDS)
        self._blocked = False

    async def _open_channel(self) -> AbstractChannel:
        async with self._connecting:
            if self._channel is None or self._channel.is_closed:
                await self.close()
                self._connection = await connect_to_broker(self._url)
                self._alarm_watcher = asyncio.create_task(self._watch_for_alarms(self._connection))
                channel = await self._connection.channel(publisher_confirms=True, on_return_raises=True)
                if self._on_connect:
                    await self._on_connect(channel)
                self._channel = channel
            return self._channel

    async def close(self) -> None:
        connection, self._connection, self._channel = self._connection, None, None
        if self._alarm_watcher:
            self._alarm_watcher.cancel()
        self._blocked = False
        if connection is not None:
            # A timeout would not help: after a cancellation aiormq still waits for the socket to take its data.
            closing = asyncio.gather(connection.close(), return_exceptions=True)
            await asyncio.wait([closing], timeout=CLOSE_SECONDS)
