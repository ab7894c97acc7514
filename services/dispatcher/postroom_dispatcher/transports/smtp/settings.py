"""The settings of an SMTP provider."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from postroom_core.config.sections import ConfigModel, Slug
from postroom_core.config.server_settings import CaFile, Host, Port, Security
from postroom_core.email.provider_settings import Domain, Limit, OAuth, ProviderSettings
from postroom_core.runtime.credentials import VariableName
from postroom_dispatcher.transports.smtp.known_hosts import is_microsoft_host, is_ses_host


class Dkim(ConfigModel):
    selector: Slug
    private_key_env: VariableName
    domain: Domain | None = None
    """The default is the provider's `sending_domain`, or else the domain of each mail's From."""


class BaseSmtpSettings(ProviderSettings):
    """The keys that every kind that speaks SMTP takes. Each kind adds its own rules on which are needed."""

    host: Host | None = None
    port: Port | None = None
    security: Security = Security.STARTTLS
    ca_file: CaFile | None = None
    ehlo_name: Domain | None = None
    max_mails_per_connection: Annotated[int, Field(ge=1, lt=2**31)] = 1000
    username_env: VariableName | None = None
    secret_env: VariableName | None = None
    oauth: OAuth | None = None
    dkim: Dkim | None = None

    @property
    def limits_that_count_recipients(self) -> tuple[Limit, ...]:
        if is_ses_host(self.host or ""):
            return ("max_per_second", "max_per_minute", "max_per_day")
        # Microsoft 365 counts messages by the minute, and recipients by the day.
        if is_microsoft_host(self.host or "") or (self.oauth and self.oauth.tenant):
            return ("max_per_day",)
        return ()

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if self.ca_file and self.security is Security.NONE:
            raise ValueError("ca_file has no effect with `security: none`")
        return self


class SmtpSettings(BaseSmtpSettings):
    @model_validator(mode="after")
    def _check_host_and_login(self) -> Self:
        if not self.host:
            raise ValueError("kind smtp needs host, the server's name")
        if not self.oauth and bool(self.username_env) != bool(self.secret_env):
            raise ValueError("username_env and secret_env go together")
        return self
