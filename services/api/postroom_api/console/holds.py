"""Says in plain words what keeps a waiting message from going, by the engine's own rule."""

from dataclasses import replace
from typing import NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.messages import Message
from postroom_api.console.formats import Tone
from postroom_core.access.producer_state import paused_producers
from postroom_core.delivery.channel import Destination
from postroom_core.delivery.quota import DAY, MINUTE, Quota
from postroom_core.delivery.routing import AccountStates, Availability, Candidate
from postroom_core.delivery.waiting import read_candidates
from postroom_core.email.provider_store import EMAIL_CHANNEL, load_providers
from postroom_core.email.routing import carriers_of, read_provider_accounts


class Hold(NamedTuple):
    tone: Tone
    headline: str
    detail: str
    provider: str | None = None


async def find_hold(connection: AsyncConnection, message: Message) -> Hold | None:
    if message.producer in await paused_producers(connection):
        return Hold("warn", f"Held: the producer {message.producer} is paused", "It goes out once that is resumed.")
    if message.over_quota:
        detail = "It goes out in its turn as the quota has room, or when the quota is raised."
        return Hold("warn", f"Held: the producer {message.producer} is over its quota", detail)
    providers = (await load_providers(connection)).by_name
    accounts = await read_provider_accounts(connection, providers)
    (mail,) = (await read_candidates(connection, [int(message.id)])).values()
    mail = replace(mail, carriers=carriers_of(providers, mail.destination, message.sender, message.classified))
    if via := accounts.route(mail):
        return await _spent_quota(connection, via, mail, len(message.recipients))
    hold = _fault(accounts, mail.destination)
    if (unfit := accounts.route(replace(mail, carriers=None))) and unfit.name != mail.destination:
        what = "PHI" if message.classified and not providers[unfit.name].phi_allowed else "mail from this sender"
        return hold._replace(detail=f"{hold.detail} Its fallback, {unfit.name}, may not carry {what}.")
    return hold


def _fault(accounts: AccountStates, name: str) -> Hold:
    match accounts.condition(name):
        case Availability.PAUSED:
            return Hold("warn", f"Held: {name} is paused", "It goes out once the provider is resumed.", name)
        case Availability.DISABLED:
            detail = "Enable it or give it a fallback with postroom apply."
            return Hold("bad", f"Held: {name} is disabled", detail, name)
        case Availability.UNHEALTHY:
            failure = accounts.health(name).last_failure_reason
            detail = f"Its last failure: “{failure}”. The mail goes out when it recovers."
            return Hold("bad", f"Held: {name} is unhealthy", detail, name)
        case Availability.THROTTLED:
            detail = "Sending goes on by itself when the wait is over."
            return Hold("warn", f"Held: {name} asked us to slow down", detail, name)
    return Hold("bad", f"Held: {name} may not carry PHI", "It was phi_allowed when the mail was stored.", name)


async def _spent_quota(connection: AsyncConnection, via: Destination, mail: Candidate, recipients: int) -> Hold | None:
    permits = await Quota.of(EMAIL_CHANNEL, via).permits(connection)
    window = permits.lacking(mail.priority.lane, recipients)
    if window not in (DAY, MINUTE):
        return None
    period, limit = "day" if window == DAY else "minute", permits.quota.limits[window]
    detail = f"It goes out as earlier mail leaves the window, or when max_per_{period} is raised."
    if permits.left[window]:
        fits = not permits.lacking(mail.priority.lane)
        detail += (
            " What is left is too little for its recipients." if fits else " What is left is kept for urgent mail."
        )
    return Hold("warn", f"Held: the quota of {limit:,} a {period} at {via.name} is spent", detail, via.name)
