"""The `inbox-processor` role. Any number may run."""

from postroom.delivery.engine import serve_channels
from postroom.service.runtime import Runtime
from postroom_inbox_processor.channel import InboxChannel


async def serve(runtime: Runtime) -> None:
    await serve_channels(runtime, [InboxChannel(runtime)])
