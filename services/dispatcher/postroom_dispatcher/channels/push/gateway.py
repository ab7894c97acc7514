"""What APNs and FCM have in common."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import httpx

from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.notifications.accounts import PushApp
from postroom_core.runtime.credentials import Credentials
from postroom_dispatcher.channels.account_channel import PreparedMessage
from postroom_dispatcher.http.retry_after import seconds_to_wait

CONNECT_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Push(PreparedMessage[PushApp]):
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


def no_connection(error: Exception) -> Outcome:
    """For a push that certainly did not leave."""
    return Outcome(Verdict.TRANSIENT, "no_connection", type(error.__cause__ or error).__name__, cause=Cause.CONNECTION)


class Gateway(ABC):
    def __init__(self, app: PushApp, credentials: Credentials) -> None:
        self._app = app
        self._credentials = credentials

    async def send(self, push: Push) -> Outcome:
        try:
            return await self._exchange(push)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            return no_connection(error)
        except (httpx.HTTPError, TimeoutError) as error:
            return Outcome(Verdict.UNKNOWN, type(error).__name__, cause=Cause.UNCLEAR)

    @abstractmethod
    async def _exchange(self, push: Push) -> Outcome:
        """Ends within a bounded time."""

    @abstractmethod
    async def close(self) -> None: ...
