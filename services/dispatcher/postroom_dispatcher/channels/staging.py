"""Keeps a staging system's mail and notifications away from real people."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator

from postroom.addresses import AddressError, parse_mailbox
from postroom_core.runtime.settings import CommaSeparated, Settings


def _address(text: str) -> str:
    try:
        return parse_mailbox(text).address
    except AddressError as error:
        raise ValueError(f"it {error}") from None


def _pattern(text: str) -> str:
    """`example.com` and `@example.com` mean `*@example.com`."""
    local_part, _, domain = text.lower().rpartition("@")
    return f"{local_part or '*'}@{domain}"


class Staging(Settings, frozen=True):
    redirect_to: Annotated[str, AfterValidator(_address)] | None = None
    allowed_recipients: Annotated[list[Annotated[str, AfterValidator(_pattern)]], CommaSeparated] | None = None

    def envelope_address(self, address: str) -> str | None:
        """Returns where mail for `address` goes: to the address itself, to the redirect, or nowhere."""
        if self.allowed_recipients is None:
            return self.redirect_to or address
        allowed = any(fnmatchcase(address.lower(), pattern) for pattern in self.allowed_recipients)
        return address if allowed else self.redirect_to

    def reaches(self, email: str | None) -> bool:
        """Whether this user may get messages that cannot be redirected, such as a push. Outside staging, all may."""
        if self.redirect_to is None and self.allowed_recipients is None:
            return True
        return email is not None and (self.envelope_address(email) or "").lower() == email.lower()
