import asyncio
import os
import pty
import sys

import pytest
import typer

from postroom_cli.commands import messages
from tests.support.command_line import output_of, run_cli
from tests.support.harness import mail
from tests.support.notification_harness import notification
from tests.support.waiting import until

CANCELLED = "delivery WHERE state = 'CANCELLED'"


async def test_list_pause_cancel_and_resume(harness, environ):
    name = "[red]a b/\u00e9"
    await harness.submit([mail(), mail(category="SECURITY")], name)
    assert "no producer of that name" in await output_of(environ, "producers", "pause", "shop", status=1)
    assert f"`postroom producers resume '{name}'`" in await output_of(environ, "producers", "pause", name)
    assert (await output_of(environ, "producers", "list")).splitlines()[1].split()[:4] == [*name.split(), "yes", "2"]

    cancel = ("messages", "cancel", "--producer", name)
    assert "2 messages, 1 of them SECURITY mail" in await output_of(environ, *cancel, status=1)
    for wrong in ((*cancel, "1", "--yes"), ("messages", "cancel", "--yes"), (*cancel, "--key-prefix", "", "--yes")):
        await output_of(environ, *wrong, status=1)
    assert await harness.count(CANCELLED) == 0
    assert await output_of(environ, *cancel, "--yes") == "Cancelled 2 messages.\n"

    assert await output_of(environ, "producers", "resume", name) == f"Resumed {name}.\n"
    assert (await run_cli(environ, "producers", "list", "--json")).json == []


async def test_it_warns_of_the_notifications_that_it_leaves(notifier, environ):
    await notifier.topic()
    await notifier.call("POST", "/notifications", notification(), headers=await notifier.key("send", name="shop"))
    cancel, one = ("messages", "cancel", "--producer", "shop", "--yes"), "1 notification and 0 deliveries"
    assert f"warning: still waiting: {one}" in await output_of(environ, *cancel)
    assert f"Cancelled {one}" in await output_of(environ, *cancel, "--notifications")


async def test_at_a_terminal_it_asks_and_cancels_only_what_it_counted(harness, environ, monkeypatch, capsys):
    async def answer(word):
        arguments = ["cancel", "--key-prefix", "order:"]
        running = asyncio.create_task(asyncio.to_thread(messages.app, arguments, standalone_mode=False))
        try:
            await until(lambda: "[y/N]" in capsys.readouterr().err)
            await harness.submit(mail(idempotency_key=f"order:{word}"))
        finally:
            keyboard.write(f"{word}\n".encode())
        await running

    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    await harness.submit(mail(idempotency_key="order:1"))
    outer, inner = pty.openpty()
    with os.fdopen(outer, "wb", buffering=0) as keyboard, os.fdopen(inner) as terminal:
        monkeypatch.setattr(sys, "stdin", terminal)
        with pytest.raises(typer.Abort):
            await answer("n")
        assert await harness.count(CANCELLED) == 0
        await answer("y")
    said = capsys.readouterr()
    assert ("Cancelled 2 messages." in said.out, await harness.count(CANCELLED)) == (True, 2)
    assert "still waiting, because it came meanwhile: 1 message" in said.err
