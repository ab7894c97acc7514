"""The types of the settings that say how to reach a mail server, over SMTP or IMAP."""

from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator, Field

from postroom.enums import Choice


def _check_host(text: str) -> str:
    host = text.strip()
    try:
        return str(ip_address(host.strip("[]")))
    except ValueError:
        if not host or not host.isprintable() or set(host) & set(":/@ "):
            raise ValueError("must be a server's name or IP address alone; the port goes in `port`") from None
    return host


Host = Annotated[str, Field(max_length=253), AfterValidator(_check_host)]
Port = Annotated[int, Field(ge=1, le=65535)]
CaFile = Annotated[str, Field(min_length=1, max_length=1000)]


class Security(Choice):
    NONE = "none"
    STARTTLS = "starttls"
    TLS = "tls"
