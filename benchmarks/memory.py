"""Each process's peak memory behind a backlog of commands with attachments, in the broker and then in PostgreSQL."""

import asyncio
import base64
import os

import aio_pika
from sqlalchemy import text

from benchmarks import workload
from benchmarks.installation import installation, peak_mib
from benchmarks.producer import commands_exchange, publish
from benchmarks.report import target
from benchmarks.sink import Sink

MAILS = 120


async def attachments(servers, _):
    for megabytes in (1, 7):
        file = {"filename": "invoice.pdf", "content": base64.b64encode(os.urandom(megabytes * 10**6)).decode()}
        async with Sink(delay=0.2) as sink, installation(*servers, sink) as installed:
            async with await aio_pika.connect(servers[1].url) as connection:
                exchange = await commands_exchange(connection)
                for number in range(MAILS):
                    await publish(exchange, workload.command(number) | {"attachments": [file]})
            await installed.start("enqueue")
            async with installed.runtime.database.autocommit() as connection:
                while await connection.scalar(text("SELECT count(*) FROM email_message")) < MAILS:  # noqa: ASYNC110
                    await asyncio.sleep(0.5)
            await installed.start("dispatcher")
            await sink.wait_for(MAILS)
            print(f"\nA backlog of {MAILS} commands, each with {megabytes} MB attached, and 20 connections")
            for service, process in zip(installed.services, installed.processes, strict=True):
                target(f"{service.roles[0]}, MiB", peak_mib([process]), under=200)
