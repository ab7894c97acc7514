"""Encrypts the subjects that a process of an earlier release stores in clear during a rolling upgrade."""

import asyncio
import time

from postroom_core.email.clear_subjects import SubjectEncrypter
from postroom_core.runtime.logs import log
from postroom_core.runtime.loops import repeat
from postroom_core.runtime.resources import Runtime

# When nothing is in clear, a check reads one empty index.
CHECK_SECONDS = 10


async def keep_subjects_encrypted(runtime: Runtime) -> None:
    encrypter = SubjectEncrypter(runtime.keyring)

    async def run_batch() -> bool:
        if runtime.blocking_checks:
            return False
        started = time.monotonic()
        async with runtime.database.transaction() as connection:
            count = await encrypter.encrypt_batch(connection)
        if count:
            log.info("subjects_encrypted", count=count)
            # The pause frees the disk for mail, as that of retention does.
            await asyncio.sleep(time.monotonic() - started)
        return bool(encrypter.resume_after)

    await repeat("clear_subjects", run_batch, CHECK_SECONDS, runtime.stopping)
