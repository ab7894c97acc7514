"""`postroom providers`"""

import secrets
from datetime import UTC, datetime
from typing import Annotated

import typer

from postroom.errors import PostroomError
from postroom_cli.caller import local_caller
from postroom_cli.operator import operate
from postroom_cli.options import AsJson
from postroom_cli.output import print_json, print_table, say
from postroom_core.accounts.state import ProviderState, provider_states
from postroom_core.admin import accounts as operations
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.email.provider_store import load_providers
from postroom_core.mime.mail import Mail
from postroom_core.mime.scrubber import scrub
from postroom_core.runtime.addresses import AddressError, parse_mailbox
from postroom_core.runtime.credentials import CredentialError
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.channels.email.transport_pool import TransportPool
from postroom_dispatcher.channels.staging import Staging

app = typer.Typer(help="See and steer the mail providers. `postroom apply` configures them.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.command("list")
def list_providers(as_json: AsJson = False) -> None:
    """List the providers with their health and what is left of their quotas."""

    async def read(runtime: Runtime) -> list[ProviderState]:
        async with runtime.database.autocommit() as connection:
            return await provider_states(connection, runtime.credentials)

    states = operate(read)
    if as_json:
        print_json(states)
        return
    columns = {
        "name": "name",
        "kind": "kind",
        "default": "default",
        "condition": "condition",
        "fallback": "fallback",
        "left/minute": "left_this_minute",
        "left/day": "left_today",
        "last success": "last_success_at",
        "last failure": "last_failure_at",
        "reason": "last_failure_reason",
    }
    rows = [[getattr(state, field) for field in columns.values()] for state in states]
    print_table(list(columns), rows, "No providers. Add one with `postroom apply FILE`.")


@app.command()
def test(
    name: Name,
    to: Annotated[str | None, typer.Option(help="By default the provider's own From address.")] = None,
    as_json: AsJson = False,
) -> None:
    """Send a test mail from this machine, with its variables, and print the provider's answer. No message is stored."""

    async def send(runtime: Runtime) -> Outcome:
        async with runtime.database.autocommit() as connection:
            provider = (await load_providers(connection)).named(name)
        sender = provider.default_sender
        try:
            address = runtime.settings(Staging).envelope_address(parse_mailbox(to or sender.address).address)
        except AddressError as error:
            raise PostroomError(f"--to {error}") from None
        if address is None:
            raise PostroomError("that recipient is outside POSTROOM_ALLOWED_RECIPIENTS")
        token = secrets.token_hex(16)
        mail = Mail(
            id=f"test-{token}",
            rfc_message_id=f"<{token}@{sender.domain}>",
            date=datetime.now(UTC),
            sender=sender,
            recipients=(address,),
            to=(parse_mailbox(address),),
            subject=f"Postroom test through {name}",
            text=f"The provider {name} works: it has sent you this mail.\n",
            headers=(("X-Postroom-Id", f"test-{token}"), ("Auto-Submitted", "auto-generated")),
        )
        transports = TransportPool(runtime.credentials)
        try:
            outcome = await transports.send(provider, mail)
        except CredentialError as error:
            return Outcome(Verdict.ACCOUNT_FAULT, "credential", str(error))
        finally:
            await transports.close()
        return outcome.recipients.get(address, outcome)

    outcome = operate(send)
    answer = {
        "outcome": outcome.verdict,
        "code": outcome.code,
        "detail": scrub(outcome.detail),
        "provider_message_id": outcome.provider_message_id,
    }
    if as_json:
        print_json(answer)
    else:
        say(" ".join(filter(None, answer.values())))
    raise typer.Exit(outcome.verdict is not Verdict.ACCEPTED)


@app.command()
def pause(name: Name) -> None:
    """Hold a provider's mail. It spends no attempts, and does not go to the fallback."""
    operate(lambda runtime: operations.pause(runtime, local_caller(), name))
    say(f"Paused {name}. Its mail waits until `postroom providers resume {name}`.")


@app.command()
def resume(name: Name) -> None:
    """End a pause. An unhealthy provider is probed at once."""
    operate(lambda runtime: operations.resume(runtime, local_caller(), name))
    say(f"Resumed {name}.")
