"""Posts to an endpoint's URL as Standard Webhooks describes."""

import asyncio
import time

import httpcore
import httpx

from postroom.wire.tls import https_context
from postroom_core.config.changes import changing_configuration
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.events.endpoints import Endpoint, disable_endpoint
from postroom_core.events.signing import read_keys, sign
from postroom_core.runtime.logs import log
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.http.address_guard import GuardedBackend, GuardSettings, InternalAddressError
from postroom_dispatcher.http.retry_after import seconds_to_wait

CONNECT_SECONDS = 10
POST_SECONDS = 30
# A reply is read only so that its connection can be used again.
MAX_REPLY_BYTES = 65_536
IDLE_SECONDS = 4


class EndpointPoster:
    """It follows no redirect and uses no proxy: either would lead round the address guard."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._pool = httpcore.AsyncConnectionPool(
            ssl_context=https_context(),
            network_backend=GuardedBackend(runtime.settings(GuardSettings)),
            max_connections=None,
            keepalive_expiry=IDLE_SECONDS,
        )

    async def post(self, endpoint: Endpoint, webhook_id: str, body: bytes) -> Outcome:
        """An endpoint that answers 410 is disabled."""
        assert endpoint.url and endpoint.secret_env
        timestamp = str(int(time.time()))
        keys = read_keys(self._runtime.credentials, endpoint.secret_env)
        headers = {
            "content-type": "application/json",
            "user-agent": "Postroom",
            "webhook-id": webhook_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": " ".join(sign(key, webhook_id, timestamp, body) for key in keys),
        }
        try:
            async with asyncio.timeout(POST_SECONDS):
                status, reply_headers = await self._exchange(httpx.URL(endpoint.url), headers, body)
        except InternalAddressError as error:
            return Outcome(Verdict.ACCOUNT_FAULT, "internal_address", str(error), cause=Cause.LOGIN)
        except (httpcore.ConnectError, httpcore.ConnectTimeout) as error:
            return Outcome(Verdict.TRANSIENT, type(error).__name__, cause=Cause.CONNECTION)
        except (httpcore.NetworkError, httpcore.ProtocolError, OSError) as error:
            return Outcome(Verdict.UNKNOWN, type(error).__name__)
        if status == 410:
            async with changing_configuration(self._runtime.database) as connection:
                await disable_endpoint(connection, endpoint)
            log.warning("endpoint_disabled", endpoint=endpoint.name)
        return _outcome(status, reply_headers)

    async def _exchange(self, url: httpx.URL, headers: dict[str, str], body: bytes) -> tuple[int, httpx.Headers]:
        async with self._pool.stream(
            "POST",
            httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path),
            headers=[("host", url.netloc), *headers.items()],
            content=body,
            extensions={"timeout": {"connect": CONNECT_SECONDS}},
        ) as reply:
            size = 0
            async for chunk in reply.aiter_stream():
                if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                    break
            return reply.status, httpx.Headers(reply.headers)

    async def close(self) -> None:
        await self._pool.aclose()


def _outcome(status: int, headers: httpx.Headers) -> Outcome:
    """The reply's body is never kept: it is whatever the URL's owner likes."""
    if 200 <= status < 300:
        return Outcome(Verdict.ACCEPTED, str(status))
    verdict = Verdict.THROTTLED if status == 429 else Verdict.TRANSIENT
    # A handler that crashes on one event answers 500 or 400, so those say less than a gateway's errors do.
    cause = Cause.UNCLEAR if status in (400, 413, 422, 500) else Cause.ACCOUNT
    wait = seconds_to_wait(headers.get("retry-after", ""))
    if verdict is Verdict.THROTTLED and wait:
        # An endpoint has no recipients of its own to throttle, so the wait that it asks for is for every post.
        cause = Cause.LOGIN
    return Outcome(verdict, str(status), retry_after=wait, cause=cause)
