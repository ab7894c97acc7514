"""A mail provider's settings, as the configuration file and the API give them."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from postroom.enums import Choice
from postroom_core.accounts.account import EMAIL, Account
from postroom_core.config.sections import Slug
from postroom_core.delivery.channel import Destination
from postroom_core.delivery.quota import DAY, MINUTE, SECOND
from postroom_core.delivery.traits import short_hash
from postroom_core.email.provider_fields import Dkim, Domain, Host, MailboxText, Name, OAuth, Sender, Url, read_mailbox
from postroom_core.runtime.addresses import Mailbox, address_key
from postroom_core.runtime.credentials import VariableName

MAX_SENDERS = 1000

_SMTP = {"host", "port", "security", "ca_file", "ehlo_name", "max_mails_per_connection"}
_SMTP |= {"username_env", "secret_env", "oauth", "dkim"}
_KEYED = {"secret_env", "base_url"}
_TAKES = {
    "smtp": _SMTP,
    "gmail_smtp": _SMTP,
    "gmail_api": {"oauth", "base_url"},
    "ses": _KEYED | {"username_env", "region", "configuration_set", "sns_topic_arn"},
    "postmark": _KEYED | {"message_stream"},
    "sendgrid": _KEYED | {"region"},
    "mailgun": _KEYED | {"region", "mailgun_domain"},
    "resend": _KEYED,
}
"""The settings that only some kinds read. `log` and plug-ins may hold any of them."""
_PARTICULAR = sorted({"options"}.union(*_TAKES.values()))
_API_KEY = ("secret_env", "the name of the variable that holds the API key")
_NEEDS = {
    "smtp": ("host", "the server's name"),
    "gmail_api": ("oauth", "with client_id, client_secret_env and refresh_token_env"),
    "postmark": _API_KEY,
    "sendgrid": _API_KEY,
    "mailgun": _API_KEY,
    "resend": _API_KEY,
}


class Security(Choice):
    NONE = "none"
    STARTTLS = "starttls"
    TLS = "tls"


class Provider(Account):
    kind: Slug
    default: bool = False

    from_address: MailboxText | None = None
    from_name: Name = ""
    reply_to: MailboxText | None = None
    sending_domain: Domain | None = None
    senders: Annotated[tuple[Sender, ...], Field(max_length=MAX_SENDERS)] = ()

    count_recipients: bool | None = None
    """Whether the limits count each recipient. When left out, they do where the vendor's own limits do."""
    track_opens: bool = False
    track_clicks: bool = False

    username_env: VariableName | None = None
    secret_env: VariableName | None = None
    webhook_secret_env: VariableName | None = None
    oauth: OAuth | None = None

    host: Host | None = None
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    security: Security = Security.STARTTLS
    ca_file: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    ehlo_name: Domain | None = None
    max_mails_per_connection: Annotated[int, Field(ge=1, lt=2**31)] = 1000
    dkim: Dkim | None = None

    base_url: Url | None = None
    region: Slug | None = None
    sns_topic_arn: Annotated[str, Field(max_length=400)] | None = None
    configuration_set: Slug | None = None
    message_stream: Slug | None = None
    mailgun_domain: Domain | None = None

    options: dict[str, JsonValue] = Field(default_factory=dict, max_length=100)
    """A plug-in's own settings. A key that ends in `_env` names a variable."""

    @classmethod
    def from_stored(cls, values: dict[str, Any]) -> Self:
        return cls.model_validate(values)

    @property
    def channel_name(self) -> str:
        return EMAIL

    @property
    def destination(self) -> Destination:
        return replace(
            super().destination,
            counts_recipients=self.windows_that_count_recipients(),
            default_sender=short_hash(self.default_sender.address),
        )

    def windows_that_count_recipients(self) -> tuple[int, ...]:
        if self.count_recipients or (self.is_ses and self.count_recipients is None):
            return (SECOND, MINUTE, DAY)
        is_microsoft = (self.host or "").lower().endswith((".office365.com", ".outlook.com"))
        return (DAY,) if (is_microsoft or (self.oauth and self.oauth.tenant)) and self.count_recipients is None else ()

    def problems(self) -> Iterator[str]:
        if self.kind not in (kinds := sorted(entry_points(group="postroom.transports").names)):
            yield f"its kind must be one of {', '.join(kinds)}"

    @property
    def default_sender(self) -> Mailbox:
        if self.from_address:
            mailbox = read_mailbox(self.from_address)
        else:
            sender = next((sender for sender in self.senders if sender.default), self.senders[0])
            mailbox = Mailbox(sender.address, sender.name)
        return Mailbox(mailbox.address, self.from_name) if self.from_name else mailbox

    @property
    def is_ses(self) -> bool:
        """Through its API, or one of its SMTP endpoints, FIPS and VPC ones too."""
        host = (self.host or "").lower().rstrip(".")
        return self.kind == "ses" or ("email-smtp" in host and host.endswith((".amazonaws.com", ".api.aws")))

    @property
    def sender_addresses(self) -> list[str]:
        """Those that the operator wrote down."""
        return [self.default_sender.address, *(sender.address for sender in self.senders)]

    def may_send_as(self, address: str) -> bool:
        """One of the `senders` if there is a list; else any in the `sending_domain`; with neither, any address."""
        if self.senders:
            return address_key(address) in map(address_key, self.sender_addresses)
        return self.sending_domain is None or self.owns_domain(address.rpartition("@")[2])

    def owns_domain(self, domain: str) -> bool:
        """The `sending_domain` and those below it; without one, exactly the domains of its senders."""
        domain = domain.lower()
        if self.sending_domain:
            return f".{domain}".endswith(f".{self.sending_domain}")
        return any(address.endswith(f"@{domain}") for address in self.sender_addresses)

    @property
    def variable_names(self) -> list[str]:
        settings: list[tuple[str, Any]] = [*self, *(self.oauth or ()), *(self.dkim or ()), *self.options.items()]
        return list(dict.fromkeys(str(value) for key, value in settings if key.endswith("_env") and value))

    @field_validator("kind", "region", mode="before")
    @classmethod
    def _in_any_letter_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if problems := [*self._sender_problems(), *self._kind_problems(), *self._login_problems()]:
            raise ValueError("; ".join(problems))
        return self

    def _sender_problems(self) -> Iterator[str]:
        if not self.from_address and not self.senders:
            yield "from_address is needed, or a list of senders"
            return
        defaults = {address_key(sender.address) for sender in self.senders if sender.default}
        if len(defaults) > 1:
            yield "at most one of the senders can be the default"
        elif defaults - {address_key(self.default_sender.address)}:
            yield "from_address is the default sender, so no other sender can have `default: true`"
        if len({address_key(sender.address) for sender in self.senders}) < len(self.senders):
            yield "senders lists an address twice"
        domains = {address.rpartition("@")[2] for address in self.sender_addresses}
        for domain in sorted(domain for domain in domains if not self.owns_domain(domain)):
            yield f"a sender at {domain} is outside the sending_domain {self.sending_domain}"

    def _kind_problems(self) -> Iterator[str]:
        if self.kind not in _TAKES:
            return
        changed = self.model_dump(exclude_defaults=True)
        for setting in _PARTICULAR:
            # Ignoring it could do harm: whoever gives an API provider a `host` expects no mail to reach the vendor.
            if setting not in _TAKES[self.kind] and setting in changed:
                yield f"{setting} does not apply to kind {self.kind}"
        if self.kind in _NEEDS and not getattr(self, _NEEDS[self.kind][0]):
            yield f"kind {self.kind} needs {', '.join(_NEEDS[self.kind])}"
        if self.kind in ("sendgrid", "mailgun") and self.region not in (None, "us", "eu"):
            yield "region must be us or eu"
        if self.ca_file and self.security is Security.NONE:
            yield "ca_file has no effect with `security: none`"

    def _login_problems(self) -> Iterator[str]:
        if self.oauth and self.secret_env:
            yield "give secret_env or oauth, not both"
        elif self.oauth and self.oauth.tenant and self.kind in ("gmail_smtp", "gmail_api"):
            yield "oauth.tenant is for Microsoft 365, whose kind is smtp"
        elif self.kind == "gmail_smtp" and not (self.oauth or self.secret_env):
            yield "kind gmail_smtp needs secret_env, naming an app password, or oauth"
        elif self.kind in ("smtp", "ses") and not self.oauth and bool(self.username_env) != bool(self.secret_env):
            yield "username_env and secret_env go together"
