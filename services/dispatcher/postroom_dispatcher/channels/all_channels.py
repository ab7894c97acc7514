"""Every channel that notifications need besides email."""

from typing import Any

from postroom_core.delivery.channel import Channel
from postroom_core.notifications.channels import plugin_channels
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.channels.in_app import InAppChannel
from postroom_dispatcher.channels.plugin import PluginChannel
from postroom_dispatcher.channels.push.channel import PushChannel
from postroom_dispatcher.channels.webhook import WebhookChannel
from postroom_dispatcher.jobs.digests import DigestChannel
from postroom_dispatcher.jobs.fan_out.job import FanOutChannel
from postroom_dispatcher.jobs.outgoing import Outboxes


def notification_channels(runtime: Runtime) -> list[Channel[Any]]:
    outboxes = Outboxes(runtime)
    return [
        FanOutChannel(runtime, outboxes),
        DigestChannel(runtime, outboxes),
        InAppChannel(runtime),
        PushChannel(runtime),
        WebhookChannel(runtime),
        *(PluginChannel(runtime, name, entry.load()) for name, entry in plugin_channels().items()),
    ]
