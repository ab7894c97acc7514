"""The values and sections inside a provider's settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from ipaddress import ip_address
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from postroom_core.config.changes import ConfigModel, Slug
from postroom_core.runtime.addresses import MAX_NAME_LENGTH, AddressError, one_line, parse_domain, parse_mailbox
from postroom_core.runtime.credentials import VariableName

# Every command asks for its provider's default sender.
read_mailbox = lru_cache(maxsize=256)(parse_mailbox)


@contextmanager
def _as_validation_error() -> Iterator[None]:
    try:
        yield
    except AddressError as error:
        raise ValueError(str(error)) from None


def _mailbox_text(text: str) -> str:
    with _as_validation_error():
        parse_mailbox(text)
    return text.strip()


def _domain(text: str) -> str:
    with _as_validation_error():
        return parse_domain(text.strip().removeprefix("@"))


def _host(text: str) -> str:
    host = text.strip()
    try:
        return str(ip_address(host.strip("[]")))
    except ValueError:
        if not host or not host.isprintable() or set(host) & set(":/@ "):
            raise ValueError("must be a server's name or IP address alone; the port goes in `port`") from None
    return host


def _url(text: str) -> str:
    url = text.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or set(url) & set("?#@ "):
        raise ValueError("must be an http:// or https:// URL without a password or a query")
    return url


MailboxText = Annotated[str, AfterValidator(_mailbox_text)]
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH), AfterValidator(lambda name: one_line(name).strip())]
Domain = Annotated[str, AfterValidator(_domain)]
Host = Annotated[str, Field(max_length=253), AfterValidator(_host)]
Url = Annotated[str, Field(max_length=1000), AfterValidator(_url)]


class Sender(ConfigModel):
    """Also written as just `addr` or `Name <addr>`."""

    address: str
    name: Name = ""
    default: bool = False

    @model_validator(mode="before")
    @classmethod
    def _read_mailbox(cls, given: object) -> object:
        fields = {"address": given} if isinstance(given, str) else given
        if not isinstance(fields, dict) or not isinstance(fields.get("address"), str):
            return fields
        with _as_validation_error():
            mailbox = parse_mailbox(fields["address"])
        return {"name": mailbox.name, **fields, "address": mailbox.address}


class OAuth(ConfigModel):
    """Microsoft's when it has a `tenant`, otherwise Google's."""

    client_id: Annotated[str, Field(min_length=1, max_length=300)]
    client_secret_env: VariableName
    refresh_token_env: VariableName | None = None
    tenant: Slug | None = None
    token_url: Url | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.refresh_token_env and not self.tenant:
            raise ValueError("needs refresh_token_env for Google, or tenant for Microsoft 365")
        return self


class Dkim(ConfigModel):
    selector: Slug
    private_key_env: VariableName
    domain: Domain | None = None
    """By default the provider's `sending_domain`, or else that of each mail's From."""
