"""Commands over HTTP: the broker's body and the broker's result, with a status to match."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import HTTPException, Query, Request, Response
from pydantic_core import to_json

from postroom.commands import MAX_KEY_LENGTH
from postroom.enums import Lane
from postroom.results import Result, ResultStatus
from postroom_api.backend import Backend, KindFactory
from postroom_core.access.callers import Caller
from postroom_core.intake.idempotency import HEADER_CONFLICT, under_request_key
from postroom_core.intake.intake import receive_paced

DryRun = Annotated[bool, Query(description="Answer as if it were sent, and store nothing.")]

_REFUSAL_STATUSES = {
    "idempotency_conflict": 409,
    "user_conflict": 409,
    "quota_exceeded": 429,
    "too_large": 413,
    "parked": 500,
}


def http_status(result: Result) -> int:
    if result.status is ResultStatus.REFUSED:
        return _REFUSAL_STATUSES.get(result.reasons[0].code, 422)
    return 202 if result.status is ResultStatus.QUEUED else 200


def _array_status(results: Sequence[Result]) -> int:
    if any(result.status is ResultStatus.QUEUED for result in results):
        return 202
    return 409 if any(HEADER_CONFLICT in result.reasons for result in results) else 200


async def answer_commands(
    request: Request, backend: Backend, caller: Caller, kind: KindFactory, *, lane: Lane = Lane.URGENT, dry_run: bool
) -> Response:
    # Clients and proxies that retry by themselves send this header.
    request_key = request.headers.get("idempotency-key")
    if request_key and len(request_key) > MAX_KEY_LENGTH:
        raise HTTPException(400, f"the header Idempotency-Key may hold at most {MAX_KEY_LENGTH} characters")
    # A misspelt dry_run must not send.
    if not set(request.query_params) <= {"dry_run", "bulk"}:
        raise HTTPException(400, "the query has a parameter that this route does not know")
    received = await receive_paced(await request.body(), caller.name, lane, None)
    intake, commands = backend.intake(kind), received.commands
    if request_key:
        commands = under_request_key(commands, intake.kind.name, request_key)
        await intake.refuse_if_header_reused(commands)
    results = await (intake.check if dry_run else intake.submit)(commands)
    status = _array_status(results) if received.is_array else http_status(results[0])
    body = to_json(results if received.is_array else results[0])
    return Response(body, 200 if dry_run and status == 202 else status, media_type="application/json")
