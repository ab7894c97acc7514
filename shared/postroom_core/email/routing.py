"""Decides which providers may carry a mail. Intake, sending, resending, readiness and the console all ask here."""

from collections.abc import Collection, Mapping

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.accounts.account import enabled_chain
from postroom_core.email.provider import Provider

_STORED = text("""
    SELECT id, destination, sender, classified FROM email_message JOIN delivery USING (id)
    WHERE email_message.id = ANY (:ids) AND delivery.id = ANY (:ids)
""")


def may_carry(provider: Provider, own: str, sender: str, classified: bool) -> bool:
    """`own` names the provider that the mail was stored for. Intake has already checked the sender against that one."""
    may_send = provider.name == own or provider.owns_domain(sender.rpartition("@")[2])
    return may_send and provider.may_carry(classified=classified)


def possible_providers(
    providers: Mapping[str, Provider], own: str, sender: str, classified: bool, *, starting_at: str | None = None
) -> list[Provider]:
    """Returns the enabled providers that may carry the mail, along the chain of `starting_at` or else of `own`."""
    return [one for one in enabled_chain(providers, starting_at or own) if may_carry(one, own, sender, classified)]


def carriers_of(providers: Mapping[str, Provider], own: str, sender: str, classified: bool) -> set[str]:
    return {name for name, provider in providers.items() if may_carry(provider, own, sender, classified)}


async def read_carriers(
    connection: AsyncConnection, providers: Mapping[str, Provider], ids: Collection[int]
) -> dict[int, set[str]]:
    rows = (await connection.execute(_STORED, {"ids": list(ids)})).all()
    carriers = {facts: carriers_of(providers, *facts) for facts in {tuple(row[1:]) for row in rows}}
    return {row.id: carriers[tuple(row[1:])] for row in rows}
