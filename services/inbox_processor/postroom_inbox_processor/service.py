"""The `inbox-processor` role. Any number may run."""

import asyncio

from postroom_core.delivery.engine import serve_channels
from postroom_core.runtime.loops import repeat
from postroom_core.runtime.resources import Runtime
from postroom_core.suppressions.lasting_keys import rekey_lasting_keys
from postroom_inbox_processor.channel import InboxChannel

REKEY_SECONDS = 300


async def serve(runtime: Runtime) -> None:
    async def keep_lasting_keys() -> None:
        # Links must survive a rotation also where nobody rekeys, and the old key goes once retention has emptied it.
        async with runtime.database.transaction() as connection:
            await rekey_lasting_keys(connection, runtime.keyring)

    channel = InboxChannel(runtime)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(repeat("lasting_keys", keep_lasting_keys, REKEY_SECONDS, runtime.stopping))
        await serve_channels(runtime, [channel])
