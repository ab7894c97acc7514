"""The base of the transports that call a vendor's HTTP API."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import replace

from pydantic import Field, field_validator

from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.provider import Provider
from postroom_core.email.provider_settings import LowerCaseSlug, ProviderSettings, Url
from postroom_core.email.transport import Transport
from postroom_core.mime.mail import Mail
from postroom_core.outbound.client import HttpClient
from postroom_core.outbound.failure import AttemptError, finish_outcome
from postroom_core.runtime.credentials import CredentialError, Credentials, VariableName
from postroom_dispatcher.transports.recipients import nobody_accepted, send_to_ascii_addresses, with_refusals


class ApiKeySettings(ProviderSettings):
    secret_env: VariableName = Field(description="the name of the variable that holds the API key")
    base_url: Url | None = None


class UsOrEuSettings(ApiKeySettings):
    region: LowerCaseSlug | None = None

    @field_validator("region")
    @classmethod
    def _check_region(cls, region: str | None) -> str | None:
        if region not in (None, "us", "eu"):
            raise ValueError("must be us or eu")
        return region


class HttpTransport(Transport):
    default_url: str
    """The vendor's endpoint. A provider's `base_url` overrides it."""
    eu_url: str
    """Replaces `default_url` for a provider with `region: eu`."""

    def __init__(self, provider: Provider, credentials: Credentials) -> None:
        super().__init__(provider, credentials)
        usual_url = self.eu_url if provider.settings.get("region") == "eu" else self.default_url
        self.base_url = provider.base_url or usual_url
        self.http = HttpClient(provider.max_connections)
        self.secrets: set[str] = set()

    @abstractmethod
    async def submit(self, mail: Mail) -> Outcome:
        """Makes one request. BAD_RECIPIENT means that nobody was mailed, because of the outcome's `recipients`."""

    async def send(self, mail: Mail) -> Outcome:
        outcome = await send_to_ascii_addresses(mail, self.deliver)
        return finish_outcome(outcome, self.secrets)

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
        """Reads the key, and notes it so that it is removed from any reply that quotes it."""
        name = self.provider.secret_env or ""
        key = self.credentials.read(name)
        if not (key.isascii() and key.isprintable()):
            raise CredentialError(f"{name} holds a line break or a character that no API key has")
        self.secrets.add(key)
        return key

    async def close(self) -> None:
        await self.http.close()


def blame_addresses(addresses: Collection[str], mail: Mail, refusal: Outcome) -> Outcome:
    """Blames a refusal on these addresses. If the vendor named none of several recipients, the whole mail fails."""
    refusal = replace(refusal, cause=Cause.DELIVERY)
    if not addresses and len(mail.recipients) > 1:
        return replace(refusal, verdict=Verdict.PERMANENT)
    return nobody_accepted(dict.fromkeys(addresses or mail.recipients, replace(refusal, verdict=Verdict.BAD_RECIPIENT)))
