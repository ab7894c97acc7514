"""The `enqueue` role: the command consumers and the relay."""

import asyncio
from functools import partial
from typing import Any

from postroom.broker.consumer import Consumers, Subscription
from postroom.broker.publisher import Publisher
from postroom.broker.topology import BULK_EMAIL_COMMANDS, NOTIFICATION_COMMANDS, URGENT_EMAIL_COMMANDS, Queue
from postroom.choices import Lane
from postroom.email.intake import EmailKind
from postroom.intake.intake import Intake
from postroom.logs import describe, log
from postroom.notifications.intake import NotificationKind
from postroom.service.loops import repeat
from postroom.service.runtime import Runtime
from postroom.settings import BrokerSettings
from postroom_enqueue.backlog import MEASURE_SECONDS, Backlog
from postroom_enqueue.commands import CommandHandler
from postroom_enqueue.crashes import CLEAR_SECONDS, CrashGuard
from postroom_enqueue.relay import Relay

# Enough to form groups.
PREFETCH = 100


async def serve(runtime: Runtime) -> None:
    replies = Publisher(runtime.settings(BrokerSettings).broker_url)
    emails = Intake(runtime, EmailKind(runtime))
    notifications = Intake(runtime, NotificationKind(runtime))
    guard = CrashGuard(runtime)

    def subscription(queue: Queue, intake: Intake[Any], lane: Lane) -> Subscription:
        # Bulk commands may wait for each other, and what stays in the broker is free for any replica to take.
        slow_messages = partial(intake.slow_messages, lane) if lane is Lane.URGENT else None
        return Subscription(queue, CommandHandler(runtime, intake, lane, replies, guard), PREFETCH, slow_messages)

    subscriptions = [
        subscription(URGENT_EMAIL_COMMANDS, emails, Lane.URGENT),
        subscription(BULK_EMAIL_COMMANDS, emails, Lane.BULK),
        subscription(NOTIFICATION_COMMANDS, notifications, Lane.URGENT),
    ]
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(Relay(runtime).run())
        tasks.create_task(repeat("backlog", Backlog(runtime.database).run_once, MEASURE_SECONDS, runtime.stopping))
        tasks.create_task(repeat("command_attempts", guard.clear, CLEAR_SECONDS, runtime.stopping))
        await Consumers(runtime, subscriptions).run()
    try:
        await guard.clear()
    except Exception as error:
        log.warning("loop_failed", loop="command_attempts", **describe(error))
    await replies.close()
    await emails.aclose()
