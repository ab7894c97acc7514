"""Measures what sealing costs: `python -m benchmarks.sealing`. It needs no server."""

import asyncio
import time

from postroom.commands import MAX_COMMAND_BYTES, MAX_REQUEST_BYTES
from postroom.wire.sealing import choose_sealer
from postroom_core.intake.sealing import open_message
from postroom_core.intake.sealing_keys import public_key, ring_keys
from postroom_core.runtime.keyring import KeyRing

ROUNDS_BY_SIZE = {1024: 2000, 1024 * 1024: 50, MAX_COMMAND_BYTES: 5, MAX_REQUEST_BYTES: 3}


async def longest_stall(work):
    """Returns the longest time for which `work` kept another task from running."""
    task, longest = asyncio.create_task(work), 0.0
    while not task.done():
        before = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - before - 0.001)
    return longest


async def main():
    ring = KeyRing([bytes(32)])
    sealer, keys = choose_sealer(public_key(ring).model_dump()), ring_keys(ring)
    for size, rounds in ROUNDS_BY_SIZE.items():
        plain, started = bytes(size), time.process_time()
        for _ in range(rounds):
            sealed = sealer.seal(plain)
        sealed_at = time.process_time()
        for _ in range(rounds):
            await open_message(sealed, keys)
        to_seal, to_open = (sealed_at - started) / rounds, (time.process_time() - sealed_at) / rounds
        stall = await longest_stall(open_message(sealed, keys))
        print(
            f"{size:>10,} bytes, {len(sealed):>10,} sealed: {to_seal * 1000:6.2f} ms of CPU to seal, "
            f"{to_open * 1000:6.2f} to open; the event loop waited {stall * 1000:.0f} ms at most"
        )


if __name__ == "__main__":
    asyncio.run(main())
