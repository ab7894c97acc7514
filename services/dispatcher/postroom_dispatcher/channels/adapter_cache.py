"""Keeps one adapter for each account of a channel, and replaces it when the account's settings change."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

from postroom_core.accounts.account import AnyAccount
from postroom_core.accounts.adapter import Adapter, Message
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.provider import Provider
from postroom_core.email.transport import make_transport
from postroom_core.mime.mail import Mail
from postroom_core.outbound.failure import hide_secrets
from postroom_core.runtime.credentials import Credentials
from postroom_core.runtime.logs import describe_error, log


@dataclass(slots=True)
class _Entry(Generic[AnyAccount, Message]):
    account: AnyAccount
    adapter: Adapter[AnyAccount, Message]
    running_sends: int = 0


class AdapterCache(Generic[AnyAccount, Message]):
    def __init__(
        self,
        credentials: Credentials,
        make_adapter: Callable[[AnyAccount, Credentials], Adapter[AnyAccount, Message]],
        failure_code: str,
    ) -> None:
        """An attempt ends with `failure_code` if `make_adapter` raises, as it does for a plug-in that is missing."""
        self._credentials = credentials
        self._make_adapter = make_adapter
        self._failure_code = failure_code
        self._current: dict[str, _Entry[AnyAccount, Message]] = {}

    async def send(self, account: AnyAccount, message: Message) -> Outcome:
        """Sends through the account's adapter, and removes the account's secrets from the reply."""
        entry = previous = self._current.get(account.name)
        if entry is None or (entry.account is not account and entry.account != account):
            try:
                entry = self._current[account.name] = _Entry(account, self._make_adapter(account, self._credentials))
            except Exception as error:
                failure = describe_error(error)
                log.error("transport_not_made", channel=account.channel_name, provider=account.name, **failure)
                detail = failure.get("reason", f"the {account.noun} could not be set up ({failure['error']})")
                # Nothing was sent, and every other delivery would fail in the same way.
                return Outcome(Verdict.ACCOUNT_FAULT, self._failure_code, detail, cause=Cause.LOGIN)
        # The same settings may have been loaded again. Keeping the new object lets the next check be by identity.
        entry.account = account
        entry.running_sends += 1
        try:
            if previous is not None and previous is not entry:
                await self._close_if_replaced(previous)
            outcome = await entry.adapter.send(message)
            return hide_secrets(self._secrets(account), outcome) if outcome.detail or outcome.recipients else outcome
        finally:
            entry.running_sends -= 1
            await self._close_if_replaced(entry)

    def _secrets(self, account: AnyAccount) -> list[str]:
        return [self._credentials.read(name) for name in account.variable_names if self._credentials.is_set(name)]

    async def _close_if_replaced(self, entry: _Entry[AnyAccount, Message]) -> None:
        """A replaced adapter is closed only when its last send has ended."""
        if self._current[entry.account.name] is not entry and not entry.running_sends:
            try:
                await entry.adapter.close()
            except Exception as error:
                # Raising would make the outcome of the send unknown, and an accepted message would be sent again.
                log.warning("adapter_not_closed", account=entry.account.name, **describe_error(error))

    async def close(self) -> None:
        for entry in self._current.values():
            await entry.adapter.close()


def transport_cache(credentials: Credentials) -> AdapterCache[Provider, Mail]:
    return AdapterCache(credentials, make_transport, "no_transport")
