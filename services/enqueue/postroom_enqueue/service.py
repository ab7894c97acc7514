"""The `enqueue` role: the command consumers and the relay."""

import asyncio

from postroom.broker.consumer import Consumers, Subscription
from postroom.broker.publisher import Publisher
from postroom.broker.topology import BULK_EMAIL_COMMANDS, NOTIFICATION_COMMANDS, URGENT_EMAIL_COMMANDS
from postroom.choices import Lane
from postroom.email.intake import EmailKind
from postroom.intake.intake import Intake
from postroom.notifications.intake import NotificationKind
from postroom.service.loops import repeat
from postroom.service.runtime import Runtime
from postroom.settings import BrokerSettings
from postroom_enqueue.backlog import MEASURE_SECONDS, Backlog
from postroom_enqueue.commands import CommandHandler
from postroom_enqueue.relay import Relay

# Enough to form groups.
PREFETCH = 100


async def serve(runtime: Runtime) -> None:
    replies = Publisher(runtime.settings(BrokerSettings).broker_url)
    emails = Intake(runtime, EmailKind(runtime))
    notifications = Intake(runtime, NotificationKind(runtime))
    subscriptions = [
        Subscription(URGENT_EMAIL_COMMANDS, CommandHandler(runtime, emails, Lane.URGENT, replies), PREFETCH),
        Subscription(BULK_EMAIL_COMMANDS, CommandHandler(runtime, emails, Lane.BULK, replies), PREFETCH),
        Subscription(NOTIFICATION_COMMANDS, CommandHandler(runtime, notifications, Lane.URGENT, replies), PREFETCH),
    ]
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(Relay(runtime).run())
        tasks.create_task(repeat("backlog", Backlog(runtime.database).run_once, MEASURE_SECONDS, runtime.stopping))
        await Consumers(runtime, subscriptions).run()
    await replies.close()
    await emails.aclose()
