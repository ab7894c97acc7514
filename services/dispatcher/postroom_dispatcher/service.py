"""The `dispatcher` role."""

import asyncio
from typing import Any

from postroom_core.delivery.channel import Channel
from postroom_core.delivery.engine import serve_channels
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.channels.all_channels import notification_channels
from postroom_dispatcher.channels.email.channel import EmailChannel
from postroom_dispatcher.channels.status_events import StatusEventChannel
from postroom_dispatcher.jobs.producer_quotas import QuotaRelease
from postroom_dispatcher.jobs.retention.loop import Retention
from postroom_dispatcher.jobs.token_renewal import keep_tokens_fresh


async def serve(runtime: Runtime) -> None:
    channels: list[Channel[Any]] = [EmailChannel(runtime), StatusEventChannel(runtime), *notification_channels(runtime)]
    loops = (Retention(runtime).run(), QuotaRelease(runtime).run(), keep_tokens_fresh(runtime))
    jobs = [asyncio.create_task(loop) for loop in loops]
    try:
        await serve_channels(runtime, channels)
    finally:
        # A batch is a transaction, so cutting one short loses nothing, and a slow one never holds up a drain.
        for job in jobs:
            job.cancel()
        await asyncio.wait(jobs)
