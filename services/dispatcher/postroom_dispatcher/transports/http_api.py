"""What the transports that call a vendor's HTTP API have in common."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import replace

from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.provider import Provider
from postroom_core.email.transport import Transport
from postroom_core.mime.mail import Mail
from postroom_core.runtime.addresses import Mailbox
from postroom_core.runtime.credentials import CredentialError, Credentials
from postroom_dispatcher.http.client import HttpClient
from postroom_dispatcher.transports.failure import AttemptError, concluded
from postroom_dispatcher.transports.recipients import (
    nobody_accepted,
    owed_only,
    send_to_ascii_addresses,
    with_refusals,
)

_ANSWERED = (Verdict.ACCEPTED, Verdict.BAD_RECIPIENT)


class HttpTransport(Transport):
    """`base_urls` holds the usual endpoint, and then the European one if there is one."""

    base_urls: tuple[str, ...]

    def __init__(self, provider: Provider, credentials: Credentials) -> None:
        super().__init__(provider, credentials)
        self.base_url = provider.base_url or self.base_urls[1 if provider.region == "eu" else 0]
        self.http = HttpClient(provider.max_connections)
        self.secrets: set[str] = set()

    @abstractmethod
    async def submit(self, mail: Mail) -> Outcome:
        """One request. BAD_RECIPIENT means that nobody was mailed, because of the addresses in `recipients`."""

    async def send(self, mail: Mail) -> Outcome:
        outcome = await send_to_ascii_addresses(mail, self.deliver)
        return concluded(outcome, self.secrets)

    async def deliver(self, mail: Mail) -> Outcome:
        """One bad address fails a whole request, so the request is made again without it."""
        try:
            outcome = await self.submit(mail)
        except AttemptError as error:
            return error.outcome
        others = tuple(address for address in mail.recipients if address not in outcome.recipients)
        if outcome.verdict is Verdict.BAD_RECIPIENT and others:
            return with_refusals(await self.deliver(replace(mail, recipients=others)), outcome.recipients)
        return outcome

    def api_key(self) -> str:
        name = self.provider.secret_env or ""
        key = self.credentials.read(name)
        if not (key.isascii() and key.isprintable()):
            raise CredentialError(f"{name} holds a line break or a character that no API key has")
        self.secrets.add(key)
        return key

    async def close(self) -> None:
        await self.http.close()


class AssemblingTransport(HttpTransport):
    """For a vendor that builds the mail from fields. It mails everyone in To, Cc and Bcc, and needs someone in To."""

    async def deliver(self, mail: Mail) -> Outcome:
        mail = owed_only(mail)
        if mail.to or mail.cc:
            return await super().deliver(mail if mail.to else replace(mail, to=mail.cc, cc=()))
        # Blind copies only. Each goes alone, as they must not see each other.
        outcomes: dict[str, Outcome] = {}
        for at, address in enumerate(mail.recipients):
            outcome = await super().deliver(replace(mail, recipients=(address,), to=(Mailbox(address),), bcc=()))
            if outcome.verdict not in _ANSWERED:
                if not any(earlier.verdict is Verdict.ACCEPTED for earlier in outcomes.values()):
                    return outcome
                outcomes |= dict.fromkeys(mail.recipients[at:], outcome)
                break
            outcomes[address] = outcome.recipients.get(address, outcome)
        refusals = {address: own for address, own in outcomes.items() if own.verdict is not Verdict.ACCEPTED}
        accepted = next((own for own in outcomes.values() if own.verdict is Verdict.ACCEPTED), None)
        return with_refusals(accepted, refusals) if accepted else nobody_accepted(refusals)


def blaming(addresses: Collection[str], mail: Mail, refusal: Outcome) -> Outcome:
    """A refusal for a bad address. When the vendor does not say which of several, the whole mail fails."""
    refusal = replace(refusal, cause=Cause.DELIVERY)
    if not addresses and len(mail.recipients) > 1:
        return replace(refusal, verdict=Verdict.PERMANENT)
    return nobody_accepted(dict.fromkeys(addresses or mail.recipients, replace(refusal, verdict=Verdict.BAD_RECIPIENT)))
