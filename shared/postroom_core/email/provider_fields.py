"""The types of the values in a provider's settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from postroom.addresses import MAX_NAME_LENGTH, AddressError, one_line, parse_domain, parse_mailbox
from postroom_core.config.sections import ConfigModel, Slug
from postroom_core.runtime.credentials import VariableName

# The result is cached, because every command needs its provider's default sender.
read_mailbox = lru_cache(maxsize=256)(parse_mailbox)


@contextmanager
def _as_validation_error() -> Iterator[None]:
    try:
        yield
    except AddressError as error:
        raise ValueError(str(error)) from None


def _check_mailbox(text: str) -> str:
    with _as_validation_error():
        parse_mailbox(text)
    return text.strip()


def _check_domain(text: str) -> str:
    with _as_validation_error():
        return parse_domain(text.strip().removeprefix("@"))


def _lower_case(given: object) -> object:
    return given.strip().lower() if isinstance(given, str) else given


def _check_url(text: str) -> str:
    url = text.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or set(url) & set("?#@ "):
        raise ValueError("must be an http:// or https:// URL without a password or a query")
    return url


MailboxText = Annotated[str, AfterValidator(_check_mailbox)]
DisplayName = Annotated[str, Field(max_length=MAX_NAME_LENGTH), AfterValidator(lambda name: one_line(name).strip())]
Domain = Annotated[str, AfterValidator(_check_domain)]
LowerCaseSlug = Annotated[Slug, BeforeValidator(_lower_case)]
Url = Annotated[str, Field(max_length=1000), AfterValidator(_check_url)]


class Sender(ConfigModel):
    """An address that the provider may send from. It can also be written as `address` or `Name <address>`."""

    address: str
    name: DisplayName = ""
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
    """An OAuth client. It is Microsoft's if it has a `tenant`, and otherwise Google's."""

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
