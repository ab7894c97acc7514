"""Pooled HTTP calls to a vendor, each made once and bounded in time and size."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import httpx

from postroom.wire.tls import https_context
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_dispatcher.http.retry_after import seconds_to_wait
from postroom_dispatcher.transports.failure import AttemptError

CONNECT_SECONDS = 10
CALL_SECONDS = 120
MAX_REPLY_BYTES = 65536

_ACCOUNT_STATUSES = {401, 402, 403, 404, 405, 407, 410}
_GATEWAY_STATUSES = {502, 503, 504}
_NOT_CONNECTED = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    """By their names in lower case."""
    text: str
    fields: dict[str, Any]
    """Empty unless the body is a JSON object."""

    @classmethod
    def read(cls, status: int, headers: Mapping[str, str], body: bytes) -> Self:
        text = body[:MAX_REPLY_BYTES].decode(errors="replace")
        return cls(status, {name.lower(): value for name, value in headers.items()}, text, _json_object(text))

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300

    def string(self, name: str) -> str:
        return value if isinstance(value := self.fields.get(name), str) else ""

    def accepted(self, provider_message_id: str) -> Outcome:
        return Outcome(Verdict.ACCEPTED, str(self.status), provider_message_id=provider_message_id or None)

    def outcome(self, verdict: Verdict, name: object = "", detail: str = "") -> Outcome:
        """`name` is the vendor's own for the error. It is logged, so it is kept only if it looks like one."""
        label = str(name) if str(name).replace("_", "").isalnum() and len(str(name)) <= 50 else ""
        wait = seconds_to_wait(self.headers.get("retry-after", ""))
        return Outcome(
            verdict, f"{self.status} {label}".strip(), detail or self.text, retry_after=wait, cause=self._cause(verdict)
        )

    def _cause(self, verdict: Verdict) -> Cause | None:
        if self.status == 413:
            return Cause.DELIVERY
        return Cause.ACCOUNT if verdict is Verdict.TRANSIENT and self.status in _GATEWAY_STATUSES else None

    @property
    def usual_verdict(self) -> Verdict:
        """For a reply that is no known success, and that the vendor's own rules say nothing about."""
        if self.status < 300:
            return Verdict.UNKNOWN
        if self.status < 400 or self.status in _ACCOUNT_STATUSES:
            return Verdict.ACCOUNT_FAULT
        if self.status == 429:
            return Verdict.THROTTLED
        # A proxy's error page says nothing about the mail, so it must not end it.
        if self.status in (413, 415) or (self.status in (400, 422) and self.fields):
            return Verdict.PERMANENT
        return Verdict.TRANSIENT


class HttpClient:
    def __init__(self, max_connections: int) -> None:
        self._client = httpx.AsyncClient(
            verify=https_context(),
            headers={"User-Agent": "Postroom", "Accept": "application/json", "Accept-Encoding": "identity"},
            # The engine bounds the sends, and lets urgent ones pass those that have stalled.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=max_connections),
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
        )

    async def post(self, url: str, **request: Any) -> Reply:
        """Raises `AttemptError` when no reply came. Redirects are not followed, as they would carry the key."""
        body = b""
        try:
            async with asyncio.timeout(CALL_SECONDS), self._client.stream("POST", url, **request) as response:
                async for chunk in response.aiter_raw():
                    if len(body := body + chunk) > MAX_REPLY_BYTES:
                        break
        except _NOT_CONNECTED as error:
            detail = f"{httpx.URL(url).host}: {str(error) or type(error).__name__}"
            raise AttemptError(Outcome(Verdict.TRANSIENT, "no_connection", detail)) from None
        except TimeoutError:
            raise AttemptError(Outcome(Verdict.UNKNOWN, "timeout", f"no reply within {CALL_SECONDS} s")) from None
        except httpx.TransportError as error:
            raise AttemptError(Outcome(Verdict.UNKNOWN, "disconnected", type(error).__name__)) from None
        return Reply.read(response.status_code, response.headers, body)

    async def close(self) -> None:
        await self._client.aclose()


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
