"""The settings of the port that receives mail."""

from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from postroom.enums import Choice
from postroom_core.inbound.sources.source import AuthservId
from postroom_core.runtime.settings import CommaSeparated, Seconds, Settings
from postroom_core.smtp_server.certificate import Certificate


class Protocol(Choice):
    SMTP = "smtp"
    LMTP = "lmtp"


class ListenerSettings(Settings, frozen=True):
    inbound_protocol: Protocol = Protocol.SMTP
    inbound_hostname: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]+$", max_length=253)] = "postroom"
    inbound_certificate_file: Path | None = None
    inbound_key_file: Path | None = None
    inbound_trusted_networks: Annotated[tuple[IPvAnyNetwork, ...], CommaSeparated] = ()
    inbound_authserv_id: AuthservId | None = None
    inbound_max_connections: Annotated[int, Field(ge=1, le=10_000)] = 200
    # Postfix opens up to 20 connections to one destination.
    inbound_client_connections: Annotated[int, Field(ge=1, le=10_000)] = 20
    inbound_client_recipients_per_minute: Annotated[int, Field(ge=1, le=1_000_000)] = 1200
    inbound_timeout_seconds: Seconds = 120

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.inbound_key_file and not self.inbound_certificate_file:
            raise ValueError("POSTROOM_INBOUND_CERTIFICATE_FILE is not set, and POSTROOM_INBOUND_KEY_FILE needs it")
        if self.inbound_authserv_id and self.inbound_protocol is Protocol.SMTP and not self.inbound_trusted_networks:
            raise ValueError(
                "POSTROOM_INBOUND_AUTHSERV_ID needs POSTROOM_INBOUND_TRUSTED_NETWORKS or LMTP, "
                "because anyone who reaches an MX can write an Authentication-Results header"
            )
        return self

    def trusts(self, address: IPv4Address | IPv6Address) -> bool:
        """Whether the client is one of the operator's own mail servers. No other server speaks LMTP to us."""
        if not self.inbound_trusted_networks:
            return self.inbound_protocol is Protocol.LMTP
        return any(address in network for network in self.inbound_trusted_networks)

    def certificate(self) -> Certificate | None:
        if self.inbound_certificate_file is None:
            return None
        return Certificate(self.inbound_certificate_file, self.inbound_key_file, "POSTROOM_INBOUND")
