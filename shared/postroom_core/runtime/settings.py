"""Reads settings from POSTROOM_* variables, and parses other values that operators type.

Each package declares its own group of settings, which is read only where it is used.
"""

import base64
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from postroom.errors import PostroomError
from postroom.wire.connection import check_broker_url, check_url
from postroom_core.runtime.postgres.url import MIN_CONNECTIONS, read_database_url

PREFIX = "POSTROOM_"
KEY_BYTES = 32


class SettingError(PostroomError):
    """A setting is missing or wrong. The message is one line that names it."""


class Settings(BaseModel, frozen=True):
    """A field `lease_seconds` is read from POSTROOM_LEASE_SECONDS. An empty variable counts as unset."""

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> Self:
        given = {name: environ.get(PREFIX + name.upper(), "").strip() for name in cls.model_fields}
        try:
            return cls.model_validate({name: value for name, value in given.items() if value})
        except ValidationError as invalid:
            error = invalid.errors()[0]
            problem = error["msg"].removeprefix("Value error, ")
            if not error["loc"]:
                raise SettingError(problem) from None
            variable = PREFIX + str(error["loc"][0]).upper()
            state = "is not set" if error["type"] == "missing" else f"is wrong: {problem}"
            raise SettingError(f"{variable} {state}") from None


def _split_at_commas(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def url_with_scheme(*schemes: str) -> AfterValidator:
    return AfterValidator(lambda url: check_url(url, *schemes))


def _check_database_url(url: str) -> str:
    read_database_url(url)
    return url


def _decode_key(value: str) -> bytes:
    try:
        key = base64.b64decode(value, altchars=b"-_", validate=True)
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise ValueError("each key must be base64 of 32 bytes, as from `openssl rand -base64 32`")
    return key


def parse_time(typed: str) -> datetime:
    """Reads ISO 8601, as UTC unless it has an offset. Other forms raise ValueError, since 01/02/2030 is ambiguous."""
    try:
        moment = datetime.fromisoformat(typed.strip().upper().removesuffix("UTC").rstrip())
        moment = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError("must be like 2030-03-14 or 2030-03-14T09:00:00+05:30") from None
    # asyncpg stores the very first and the very last time as infinities, and reads those back without a zone.
    return min(max(moment, datetime(1, 1, 1, 0, 0, 1, tzinfo=UTC)), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC))


CommaSeparated = BeforeValidator(_split_at_commas)
Port = Annotated[int, Field(ge=0, le=65535)]
Seconds = Annotated[float, Field(gt=0, le=365 * 86400)]
PostgresUrl = Annotated[str, AfterValidator(_check_database_url), Field(repr=False)]
PublicUrl = Annotated[str, url_with_scheme("https", "http"), AfterValidator(lambda url: url.rstrip("/"))]


class DatabaseSettings(Settings, frozen=True):
    database_url: PostgresUrl
    database_connections: Annotated[int, Field(ge=MIN_CONNECTIONS, le=500)] = 10


class BrokerSettings(Settings, frozen=True):
    broker_url: Annotated[str, AfterValidator(check_broker_url), Field(repr=False)]


class KeySettings(Settings, frozen=True):
    secret_keys: Annotated[
        list[Annotated[bytes, BeforeValidator(_decode_key)]], CommaSeparated, Field(min_length=1, repr=False)
    ]


class CredentialSettings(Settings, frozen=True):
    allowed_secrets: Annotated[list[str], CommaSeparated] = ["EMAIL_*"]


class NetworkSettings(Settings, frozen=True):
    host: str = "127.0.0.1"
    api_port: Port = 8080
    webhooks_port: Port = 8081
    smtp_port: Port = 2525
    inbound_port: Port = 2526
    metrics_port: Port = 9464
    public_url: PublicUrl | None = None
