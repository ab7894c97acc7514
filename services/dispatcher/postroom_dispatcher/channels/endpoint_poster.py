"""Posts to an endpoint's URL as Standard Webhooks describes."""

import time

from postroom_core.config.cache import changing_configuration
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.events.endpoints import Endpoint, disable_endpoint
from postroom_core.events.signing import read_keys, sign
from postroom_core.outbound.address_guard import GuardedTransport, GuardSettings, InternalAddressError
from postroom_core.outbound.client import HttpClient, NoReplyError, Reply
from postroom_core.runtime.logs import log
from postroom_core.runtime.resources import Runtime

POST_SECONDS = 30


class EndpointPoster:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._http = HttpClient(transport=GuardedTransport(runtime.settings(GuardSettings)))

    async def post(self, endpoint: Endpoint, webhook_id: str, body: bytes) -> Outcome:
        """An endpoint that answers 410 is disabled."""
        assert endpoint.url and endpoint.secret_env
        timestamp = str(int(time.time()))
        keys = read_keys(self._runtime.credentials, endpoint.secret_env)
        headers = {
            "content-type": "application/json",
            "accept": "*/*",
            "webhook-id": webhook_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": " ".join(sign(key, webhook_id, timestamp, body) for key in keys),
        }
        try:
            reply = await self._http.post(endpoint.url, headers=headers, content=body, seconds=POST_SECONDS)
        except InternalAddressError as error:
            return Outcome(Verdict.ACCOUNT_FAULT, "internal_address", str(error), cause=Cause.LOGIN)
        except NoReplyError as error:
            return Outcome(error.outcome.verdict, error.error_name, cause=error.outcome.cause)
        if reply.status == 410:
            async with changing_configuration(self._runtime.database) as connection:
                await disable_endpoint(connection, endpoint)
            log.warning("endpoint_disabled", endpoint=endpoint.name)
        return _outcome(reply)

    async def close(self) -> None:
        await self._http.close()


def _outcome(reply: Reply) -> Outcome:
    """The reply's body is never kept, because the URL's owner can put anything in it."""
    if reply.succeeded:
        return Outcome(Verdict.ACCEPTED, reply.code())
    verdict = Verdict.THROTTLED if reply.status == 429 else Verdict.TRANSIENT
    # A handler that crashes on one event answers with one of these, so they do not show that the endpoint is down.
    cause = Cause.UNCLEAR if reply.status in (400, 413, 422, 500) else Cause.ACCOUNT
    if verdict is Verdict.THROTTLED and reply.retry_after:
        # An endpoint has no limits for single recipients, so the wait that it asks for applies to every post.
        cause = Cause.LOGIN
    return Outcome(verdict, reply.code(), retry_after=reply.retry_after, cause=cause)
