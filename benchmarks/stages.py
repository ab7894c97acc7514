"""Two parts by themselves: rendering a template, and fanning a notification out."""

import asyncio
import time
import timeit

from sqlalchemy import text

from benchmarks import workload
from benchmarks.installation import installation, peak_mib
from benchmarks.report import target
from benchmarks.sink import Sink
from postroom import AsyncClient, Email, Notification
from postroom_core.templates.render_worker import WorkerResults
from postroom_core.templates.renderer import RendererCache
from postroom_core.templates.request import RenderRequest

RENDERS = 5000
USERS = 100_000

_ADD_USERS = text("""
    WITH added AS (
        INSERT INTO notification_user (user_id) SELECT 'u' || n FROM generate_series(1, :users) AS n RETURNING *
    )
    INSERT INTO user_role (role, user_id) SELECT 'all', user_id FROM added
""")


async def render(servers, rounds):
    markdown = workload.TEMPLATE | {"name": "in_the_layout", "kind": "markdown", "body": workload.TEXT, "text": None}
    async with installation(*servers) as installed:
        await installed.configure(templates=[workload.TEMPLATE, markdown])
        async with installed.runtime.database.autocommit() as connection:
            renderer = await RendererCache(installed.runtime.keyring).current(connection)
    print("\nChecking five variables and rendering subject, HTML and text")
    for template in (workload.TEMPLATE, markdown):
        request = RenderRequest(template=template["name"], variables=workload.command(1)["variables"])
        runs = timeit.repeat(
            lambda request=request: renderer.render_from_memory(request, WorkerResults()).with_footer(None),
            number=RENDERS,
            repeat=rounds,
        )
        target(f"{template['kind']}, ms", sorted(runs)[rounds // 2] / RENDERS * 1000, under=0.2)


async def fan_out(servers, _):
    async with Sink() as sink, installation(*servers, sink) as installed, AsyncClient(servers[1].url) as client:
        await installed.configure(topics=[{"name": "news"}])
        await installed.start_sending()
        waits = []
        async with installed.runtime.database.autocommit() as connection:
            await connection.execute(_ADD_USERS, {"users": USERS})
            started = time.time()
            await client.notify(Notification(topic="news", recipients=["role:all"], title="Hello"))
            while await connection.scalar(text("SELECT count(*) FROM in_app_item")) < USERS:
                published = time.time()
                await client.send(Email(**workload.command(len(waits))))
                await sink.wait_for(len(waits) + 1)
                waits.append(sink.arrivals[-1].at - published)
                await asyncio.sleep(1)
        print(f"\nA role of {USERS:,} users in their inboxes after {time.time() - started:.0f} s")
        target(f"slowest of {len(waits)} urgent mails meanwhile, ms", max(waits) * 1000, under=1000)
        target("largest process, MiB", peak_mib(installed.processes), under=200)
