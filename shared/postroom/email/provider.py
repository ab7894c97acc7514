"""A mail provider's settings, as the configuration file and the API give them."""

from typing import Annotated

from pydantic import Field

from postroom.choices import Choice
from postroom.configuration import ConfigModel, Slug
from postroom.credentials import VariableName


class Security(Choice):
    NONE = "none"
    STARTTLS = "starttls"
    TLS = "tls"


class Provider(ConfigModel):
    name: Slug
    kind: str
    default: bool = False
    enabled: bool = True
    fallback: Slug | None = None

    from_address: str | None = None
    from_name: str = ""
    reply_to: str | None = None
    sending_domain: str | None = None

    max_connections: Annotated[int, Field(ge=1, le=1000)] = 20
    max_per_minute: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    max_per_day: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    track_opens: bool = False
    track_clicks: bool = False
    phi_allowed: bool = False

    username_env: VariableName | None = None
    secret_env: VariableName | None = None
    webhook_secret_env: VariableName | None = None

    host: str | None = None
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    security: Security = Security.STARTTLS

    base_url: str | None = None
    region: str | None = None
    sns_topic_arn: str | None = None
    configuration_set: str | None = None
    message_stream: str | None = None
