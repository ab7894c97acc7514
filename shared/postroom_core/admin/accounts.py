"""Operations on mail providers."""

from postroom.results import Result
from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission
from postroom_core.accounts.state import pause_provider
from postroom_core.admin.trial_mail import send_trial_mail
from postroom_core.email.provider_store import load_providers
from postroom_core.runtime.resources import Runtime


async def pause(runtime: Runtime, caller: Caller, name: str) -> None:
    await _set_paused(runtime, caller, name, True)


async def resume(runtime: Runtime, caller: Caller, name: str) -> None:
    await _set_paused(runtime, caller, name, False)


async def _set_paused(runtime: Runtime, caller: Caller, name: str, paused: bool) -> None:
    verb = "pause" if paused else "resume"
    caller.require(Permission.ADMIN, to=f"{verb} a provider")
    async with runtime.database.transaction() as connection:
        await pause_provider(connection, name, paused)
        await audit(connection, caller.actor, f"provider.{verb}", name)


async def send_test(runtime: Runtime, caller: Caller, name: str, to: str | None = None) -> Result:
    """Queues a mail for this provider, by default to its own From address. The message's attempts tell the rest."""
    caller.require(Permission.ADMIN, to="send a test mail")
    async with runtime.database.autocommit() as connection:
        provider = (await load_providers(connection)).named(name)
    fields = {
        "to": to or provider.default_sender.address,
        "provider": name,
        "subject": f"Postroom test through {name}",
        "text": f"This mail was queued to test the provider {name}.\n",
    }
    return await send_trial_mail(runtime, caller, "provider.send_test", name, fields)
