"""The channel that posts notifications to signed endpoints, one post for each recipient."""

from dataclasses import asdict

from pydantic_core import to_json
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.outcome import Outcome
from postroom_core.events.endpoints import Endpoint, load_endpoints
from postroom_core.notifications.channels import WEBHOOK
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.channels.account_channel import AccountChannel, PreparedMessage
from postroom_dispatcher.channels.endpoint_poster import EndpointPoster


async def _endpoints_with_a_url(connection: AsyncConnection) -> dict[str, Endpoint]:
    return {name: endpoint for name, endpoint in (await load_endpoints(connection)).items() if endpoint.url}


class WebhookChannel(AccountChannel[Endpoint]):
    name = WEBHOOK

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime, _endpoints_with_a_url)
        self._poster = EndpointPoster(runtime)

    async def deliver(self, parcel: PreparedMessage[Endpoint]) -> Outcome:
        id = f"ntf_{parcel.message.id}"
        data = {name: value for name, value in asdict(parcel.message).items() if name not in ("id", "address")}
        body = to_json({"id": id, "type": "notification", "timestamp": parcel.created_at, "data": data})
        return await self._poster.post(parcel.account, id, body)

    async def close(self) -> None:
        await self._poster.close()
