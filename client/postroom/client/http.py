"""Carries commands and questions to the REST API."""

import asyncio
from collections.abc import Mapping

import httpx
from pydantic import ValidationError

from postroom.client.errors import ApiError
from postroom.client.pauses import pauses
from postroom.commands import EMAIL_SEND, EMAIL_SEND_BULK, NOTIFICATION_SEND
from postroom.results import Error
from postroom.wire.tls import https_context

_PATHS = {EMAIL_SEND: "emails", EMAIL_SEND_BULK: "emails?bulk=true", NOTIFICATION_SEND: "notifications"}
_TRY_AGAIN = (408, 502, 503, 504)


class HttpCarrier:
    def __init__(self, url: str, api_key: str) -> None:
        self._http = httpx.AsyncClient(
            base_url=f"{url.rstrip('/').removesuffix('/v1')}/v1/",
            headers={"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"},
            timeout=httpx.Timeout(None, connect=5),
            verify=https_context(),
        )

    async def carry(self, routing_key: str, body: bytes, *, wait: bool) -> bytes:
        return await self.request("POST", _PATHS[routing_key], body=body)

    def silence(self, *, wait: bool) -> str:
        return "the API did not answer"

    async def request(
        self, method: str, path: str, *, body: bytes | None = None, query: Mapping[str, str | int] | None = None
    ) -> bytes:
        """Tries until the caller's timeout, so it is only for requests that are safe to repeat."""
        waits = pauses()
        while True:
            try:
                response = await self._http.request(method, path, content=body, params=query)
            except httpx.TransportError:
                pass
            else:
                if response.is_success:
                    return response.content
                if response.status_code not in _TRY_AGAIN:
                    raise _turned_down(response)
            await asyncio.sleep(next(waits))

    async def close(self) -> None:
        await self._http.aclose()


def _turned_down(response: httpx.Response) -> ApiError:
    status = response.status_code
    try:
        problem = Error.model_validate_json(response.content).error
    except ValidationError:
        return ApiError(f"status {status} came from something other than Postroom's API; check the URL", status)
    return ApiError(problem.message, status, problem.reasons)
