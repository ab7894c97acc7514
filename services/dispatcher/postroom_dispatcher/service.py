"""The `dispatcher` role."""

from postroom.delivery.engine import serve_channels
from postroom.service.runtime import Runtime
from postroom_dispatcher.channels.email.channel import EmailChannel
from postroom_dispatcher.channels.notifications.all_channels import notification_channels
from postroom_dispatcher.channels.status_events import StatusEventChannel


async def serve(runtime: Runtime) -> None:
    await serve_channels(runtime, [EmailChannel(runtime), StatusEventChannel(runtime), *notification_channels(runtime)])
