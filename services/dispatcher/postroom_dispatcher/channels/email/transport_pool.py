"""One transport for each provider, replaced when the provider's settings change."""

from collections import Counter
from importlib.metadata import entry_points

from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.provider import Provider
from postroom_core.email.transport import ENTRY_POINT_GROUP, Transport
from postroom_core.mime.mail import Mail
from postroom_core.runtime.credentials import Credentials
from postroom_core.runtime.logs import describe_error, log
from postroom_dispatcher.transports.failure import hiding


class TransportPool:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._current: dict[str, Transport] = {}
        self._sending: Counter[Transport] = Counter()

    async def send(self, provider: Provider, mail: Mail) -> Outcome:
        """A replaced transport is closed when its last send has ended."""
        transport = before = self._current.get(provider.name)
        if transport is None or (transport.provider is not provider and transport.provider != provider):
            try:
                transport = self._current[provider.name] = self._make(provider)
            except Exception as error:
                # Such as a plug-in that is not installed here. Nothing was sent, and no other mail would fare better.
                failure = describe_error(error)
                log.error("transport_not_made", provider=provider.name, **failure)
                detail = failure.get("reason", f"the {provider.kind} transport could not be made ({failure['error']})")
                return Outcome(Verdict.ACCOUNT_FAULT, "no_transport", detail, cause=Cause.LOGIN)
        # Equal settings from a newer snapshot: from now on the cheaper comparison suffices.
        transport.provider = provider
        self._sending[transport] += 1
        try:
            if before is not None and before is not transport:
                await self._close_if_replaced(before)
            outcome = await transport.send(mail)
            # A plug-in may not think of it.
            return hiding(self._secrets(provider), outcome) if outcome.detail or outcome.recipients else outcome
        finally:
            self._sending[transport] -= 1
            await self._close_if_replaced(transport)

    def _secrets(self, provider: Provider) -> list[str]:
        return [self._credentials.read(name) for name in provider.variable_names if self._credentials.is_set(name)]

    def _make(self, provider: Provider) -> Transport:
        transport_class: type[Transport] = entry_points(group=ENTRY_POINT_GROUP)[provider.kind].load()
        return transport_class(provider, self._credentials)

    async def _close_if_replaced(self, transport: Transport) -> None:
        if self._current[transport.provider.name] is not transport and not self._sending[transport]:
            del self._sending[transport]
            await transport.close()

    async def close(self) -> None:
        for transport in self._current.values():
            await transport.close()
