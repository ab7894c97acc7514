"""`postroom inbound sample`, which plays a recipient's side against the stack of `postroom dev`."""

import asyncio
import secrets
import smtplib
from collections.abc import Awaitable, Callable
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.utils import parseaddr
from typing import Annotated, TypeVar

import typer

from postroom import Email
from postroom.enums import Choice
from postroom.inbound import InboundMessage
from postroom.messages import MessageStatus
from postroom_cli.operator import local_caller, run_with_runtime
from postroom_cli.output import say
from postroom_cli.stack.inbound_samples import bounce_of, reply_to
from postroom_cli.stack.ports import LOOPBACK, is_listening
from postroom_cli.stack.programs import StackError
from postroom_cli.stack.sample import ARRIVAL_SECONDS, send_sample
from postroom_cli.stack.seeding import MAILPIT
from postroom_core.admin import inbound, inbound_content, messages, suppressions
from postroom_core.email.provider import Provider, load_providers
from postroom_core.inbound.search import InboundFilter
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import BrokerSettings, NetworkSettings
from postroom_core.suppressions.store import SuppressionFilter

T = TypeVar("T")

_POLL_SECONDS = 0.05
_NEEDS_DEV = "samples need the local stack: start `postroom dev`, and load its settings with `. .postroom/env`"


class Kind(Choice):
    BOUNCE = "bounce"
    REPLY = "reply"


def sample(kind: Annotated[Kind, typer.Argument(case_sensitive=False)]) -> None:
    """Send a mail through `postroom dev` to a made-up address, and have it bounce or be answered."""
    run_with_runtime(lambda runtime: _play(runtime, kind))


async def _play(runtime: Runtime, kind: Kind) -> None:
    provider, network = await _local_provider(runtime), runtime.settings(NetworkSettings)
    # Nobody has a mailbox at example.com. The address is new each time, because a bounce suppresses it.
    recipient = f"sample-{secrets.token_hex(4)}@example.com"
    email = Email(
        to=recipient,
        provider=MAILPIT,
        source="postroom inbound sample",
        subject="Your appointment",
        text="Does Friday suit you?",
        track_replies=kind is Kind.REPLY and provider.reply_domain is not None,
    )
    broker_url, sealing_key = runtime.settings(BrokerSettings).broker_url, runtime.environ.get("POSTROOM_SEALING_KEY")
    arrival = await send_sample(broker_url, sealing_key, runtime.environ["MAILPIT_URL"], email)
    say(f"Sent message {arrival.message_id} to {recipient}: {arrival.url}")
    sent = message_from_bytes(arrival.raw, EmailMessage, policy=policy.default)

    if kind is Kind.BOUNCE:
        sender, raw, address = "", bounce_of(sent, recipient), provider.bounce_domain and sent["Return-Path"]
    else:
        sender, raw, address = recipient, reply_to(sent, recipient), provider.reply_domain and sent["Reply-To"]
    # Without these domains, the headers that a bounce or a reply quotes tie it to the mail.
    to = parseaddr(address)[1] if address else "postmaster"
    await asyncio.to_thread(_deliver, network.inbound_port, sender, to, raw)
    say(f"Handed a {kind} for {to} to the inbound port, {network.inbound_port}")

    await (_await_bounce if kind is Kind.BOUNCE else _await_reply)(runtime, arrival.message_id, recipient)
    say(f"See it in the console: http://{LOOPBACK}:{network.api_port}/messages/{arrival.message_id}")


async def _local_provider(runtime: Runtime) -> Provider:
    """Makes sure that the sample can go nowhere but to the Mailpit of `postroom dev`."""
    port, network = runtime.environ.get("MAILPIT_SMTP_PORT"), runtime.settings(NetworkSettings)
    if not (port and runtime.environ.get("MAILPIT_URL") and is_listening(network.inbound_port)):
        raise StackError(_NEEDS_DEV)
    async with runtime.database.autocommit() as connection:
        provider = (await load_providers(connection)).by_name.get(MAILPIT)
    server = provider and (provider.kind, provider.settings.get("host"), str(provider.settings.get("port")))
    if provider is None or server != ("smtp", LOOPBACK, port):
        raise StackError(f"the provider {MAILPIT} does not lead to the local Mailpit; start `postroom dev` again")
    if provider.fallback:
        raise StackError(f"the provider {MAILPIT} has a fallback, which could send the sample as real mail; remove it")
    return provider


def _deliver(port: int, sender: str, recipient: str, raw: bytes) -> None:
    try:
        with smtplib.SMTP(local_hostname="mx.example.com", timeout=ARRIVAL_SECONDS) as client:
            if client.connect(LOOPBACK, port)[1].endswith(b"LMTP"):
                client.ehlo_msg = "lhlo"
            client.sendmail(sender, recipient, raw)
    except OSError as error:
        raise StackError(f"the inbound port did not take the sample: {error}") from None


async def _await_bounce(runtime: Runtime, message_id: int, recipient: str) -> None:
    async def has_bounced() -> bool:
        return (await messages.get(runtime, local_caller(), message_id)).status is MessageStatus.BOUNCED

    await _wait_for(has_bounced)
    say(f"Message {message_id} is {MessageStatus.BOUNCED}")
    wanted = SuppressionFilter(address=recipient)
    for one in await suppressions.find(runtime, local_caller(), wanted, before=None, limit=1):
        say(f"{recipient} is suppressed: {one.reason}")


async def _await_reply(runtime: Runtime, message_id: int, _recipient: str) -> None:
    async def replies() -> list[InboundMessage]:
        return await inbound.find(runtime, local_caller(), InboundFilter(message_id=message_id), before=None, limit=1)

    (reply,) = await _wait_for(replies)
    say(f"Received mail {reply.id} is {reply.status}, as a reply to message {message_id}")
    body = await inbound_content.read_body(runtime, local_caller(), int(reply.id))
    say(f"Its text without the quote: {body.reply_text.strip()}")


async def _wait_for(look: Callable[[], Awaitable[T]]) -> T:
    for _ in range(round(ARRIVAL_SECONDS / _POLL_SECONDS)):
        if found := await look():
            return found
        await asyncio.sleep(_POLL_SECONDS)
    raise StackError(f"the sample has had no effect after {ARRIVAL_SECONDS} s; `postroom inbound list` says why")
