"""What APNs and FCM have in common."""

import asyncio
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import httpx

from postroom.credentials import Credentials
from postroom.delivery.outcome import Outcome, Verdict
from postroom.notifications.accounts import PushApp
from postroom_dispatcher.channels.notifications.account_channel import Parcel
from postroom_dispatcher.retry_after import seconds_to_wait

CONNECT_SECONDS = 10
SEND_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Push(Parcel[PushApp]):
    token: str
    loaded_at: datetime


@dataclass(frozen=True, slots=True)
class DeadToken(Outcome):
    since: datetime | None = None
    """When the service found it dead, if it says."""


def reply_fields(reply: httpx.Response) -> dict[str, Any]:
    try:
        fields = reply.json()
    except ValueError:
        return {}
    return fields if isinstance(fields, dict) else {}


def reply_code(reply: httpx.Response, reason: object) -> str:
    """Only an error's name is kept: the words beside it may quote the message."""
    name = reason if isinstance(reason, str) and re.fullmatch(r"[A-Za-z_]{1,40}", reason) else ""
    return f"{reply.status_code} {name}".strip()


def retry_after(reply: httpx.Response) -> float | None:
    return seconds_to_wait(reply.headers.get("retry-after", ""))


class Gateway(ABC):
    def __init__(self, app: PushApp, credentials: Credentials, *, only_http2: bool) -> None:
        self._app = app
        self._credentials = credentials
        self._client = httpx.AsyncClient(
            http1=not only_http2,
            http2=True,
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            # Apple takes frequent reconnecting for an attack.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=600),
        )

    async def send(self, push: Push) -> Outcome:
        try:
            async with asyncio.timeout(SEND_SECONDS):
                return await self._exchange(push)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            return Outcome(Verdict.TRANSIENT, type(error).__name__)
        except (httpx.HTTPError, TimeoutError) as error:
            return Outcome(Verdict.UNKNOWN, type(error).__name__)

    @abstractmethod
    async def _exchange(self, push: Push) -> Outcome: ...

    async def close(self) -> None:
        await self._client.aclose()
