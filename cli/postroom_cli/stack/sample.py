"""Publishes a sample mail to the broker as a producer would, and waits for it to reach Mailpit."""

import asyncio
import time
from dataclasses import dataclass

import httpx

from postroom import AsyncClient, Email
from postroom.results import ResultStatus
from postroom_cli.stack.programs import StackError
from postroom_cli.stack.seeding import MAILPIT

ARRIVAL_SECONDS = 30
_POLL_SECONDS = 0.01

_SAMPLE = Email(
    to="You <you@example.com>",
    # The sample names its provider, because the default one may send real mail.
    provider=MAILPIT,
    source="postroom dev",
    subject="Postroom is running",
    markdown="""\
# Postroom is running

This mail took the path that yours will take:

1. It was published to **RabbitMQ** as one JSON command, sealed to Postroom's public key.
2. The enqueue service opened it, checked it, rendered it and stored it, encrypted, in **PostgreSQL**.
3. A dispatcher claimed it and handed it to **Mailpit** over SMTP.

Mailpit keeps whatever it is given, so nothing sent through it reaches a real person.
""",
)


@dataclass(frozen=True, slots=True)
class Arrival:
    message_id: int
    seconds: float
    url: str
    raw: bytes


async def send_sample(broker_url: str, sealing_key: str | None, mailpit_url: str, email: Email = _SAMPLE) -> Arrival:
    async with (
        AsyncClient(broker_url, sealing_key=sealing_key) as client,
        httpx.AsyncClient(base_url=mailpit_url, trust_env=False) as mailpit,
    ):
        started = time.monotonic()
        result = (await client.send(email, wait=True)).result
        assert result is not None
        if result.status is not ResultStatus.QUEUED:
            reasons = "; ".join(f"{reason.field or 'it'} {reason.message}" for reason in result.reasons)
            raise StackError(f"the sample was {result.status.lower()}: {reasons}")
        query = {"query": f"message-id:{(result.rfc_message_id or '').strip('<>')}"}
        while (waited := time.monotonic() - started) < ARRIVAL_SECONDS:
            if found := (await mailpit.get("/api/v1/search", params=query)).json()["messages"]:
                id = found[0]["ID"]
                raw = (await mailpit.get(f"/api/v1/message/{id}/raw")).content
                return Arrival(int(result.message_id or 0), waited, f"{mailpit_url}/view/{id}", raw)
            await asyncio.sleep(_POLL_SECONDS)
    late = f"the sample has not reached Mailpit after {ARRIVAL_SECONDS} s"
    raise StackError(f"{late}; `postroom messages show {result.message_id}` and `postroom providers list` say why")
