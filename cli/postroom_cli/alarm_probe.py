"""Finds out whether RabbitMQ has an alarm. It tells only the connections that publish, so the probe must publish."""

import secrets

from aio_pika.abc import AbstractChannel

from postroom.wire.publisher import Publisher


class AlarmProbe:
    def __init__(self, url: str) -> None:
        self._publisher = Publisher(url, self._declare_queue)
        self._queue = f"postroom.probe.{secrets.token_hex(8)}"

    async def _declare_queue(self, channel: AbstractChannel) -> None:
        # Without a queue each probe would count as an unroutable message, on which operators alert.
        await channel.declare_queue(self._queue, exclusive=True, arguments={"x-message-ttl": 0})

    async def publish(self) -> None:
        """Raises BlockedError during an alarm, and another BrokerError when it cannot tell."""
        await self._publisher.publish("", self._queue, b"{}")

    async def aclose(self) -> None:
        await self._publisher.close()
