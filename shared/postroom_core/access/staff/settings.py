"""The settings of staff sign-in."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from postroom.wire.connection import check_url
from postroom_core.runtime.settings import Settings
from postroom_core.runtime.sockets import is_loopback

CALLBACK_PATH = "/oidc/callback"
DISCOVERY_PATH = "/.well-known/openid-configuration"


def _check_secure(url: str) -> str:
    parts = urlsplit(check_url(url, "https", "http"))
    if not parts.hostname or parts.username is not None:
        raise ValueError("it must name a host, and no user")
    if parts.scheme != "https" and not is_loopback(parts.hostname):
        raise ValueError("it must start with https://, unless it is on this machine")
    return url


def _check_issuer(url: str) -> str:
    if url.endswith(DISCOVERY_PATH):
        raise ValueError(f"leave out {DISCOVERY_PATH}")
    return url


def _check_origin(url: str) -> str:
    parts = urlsplit(url)
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise ValueError("it cannot have a path, because the console is served at the root of its host")
    return f"{parts.scheme}://{parts.netloc}"


SecureUrl = Annotated[str, AfterValidator(_check_secure)]


class StaffSettings(Settings, frozen=True):
    oidc_issuer: Annotated[SecureUrl, AfterValidator(_check_issuer)] | None = None
    oidc_client_id: str = ""
    oidc_client_secret: str = Field("", repr=False)
    oidc_client_auth: Literal["client_secret_basic", "client_secret_post"] | None = None
    oidc_scopes: str = ""
    oidc_groups_claim: str = "groups"
    console_url: Annotated[SecureUrl, AfterValidator(_check_origin)] | None = None

    @property
    def issuer(self) -> str:
        """It is empty if staff sign-in is off. Some providers end their issuer with a slash, which is easily missed."""
        return (self.oidc_issuer or "").rstrip("/")

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        given = {"ISSUER": self.oidc_issuer, "CLIENT_ID": self.oidc_client_id, "CLIENT_SECRET": self.oidc_client_secret}
        missing = [name for name, value in given.items() if not value]
        if 0 < len(missing) < len(given):
            raise ValueError(f"POSTROOM_OIDC_{missing[0]} is not set, and staff sign-in needs it")
        return self
