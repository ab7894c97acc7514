"""Keeps each unfinished staff sign-in in an encrypted cookie of its own, so that any tab can finish on any replica."""

import time

from starlette.responses import Response

from postroom.errors import NotFoundError
from postroom_api.console.request import ConsoleRequest
from postroom_core.access.staff.oidc import Attempt

LIFETIME_SECONDS = 15 * 60
# Together these keep the cookies under 8 KB, the longest header that many proxies accept.
MAX_PENDING = 4
MAX_NEXT_LENGTH = 800


class ConsoleAttempt(Attempt, frozen=True):
    next: str
    started_at: float


def _cookie(request: ConsoleRequest, state: str) -> str:
    return request.cookie_name(f"postroom_sign_in_{state[:12]}")


def _pending(request: ConsoleRequest) -> list[str]:
    """Browsers send the oldest cookie first."""
    return [name for name in request.http.cookies if name.startswith(_cookie(request, ""))]


def remember(request: ConsoleRequest, response: Response, attempt: ConsoleAttempt) -> Response:
    for name in _pending(request)[: 1 - MAX_PENDING]:
        request.set_cookie(response, name, "", max_age=0)
    sealed = request.seal(attempt.model_dump_json(), f"sign-in {attempt.state}")
    return request.set_cookie(response, _cookie(request, attempt.state), sealed, max_age=LIFETIME_SECONDS)


def recall(request: ConsoleRequest, state: str) -> ConsoleAttempt | None:
    """Returns None unless this browser started an attempt with exactly this state, and not long ago."""
    try:
        opened = request.unseal(request.http.cookies[_cookie(request, state)], f"sign-in {state}")
    except (KeyError, NotFoundError):
        return None
    attempt = ConsoleAttempt.model_validate_json(opened)
    return attempt if time.time() < attempt.started_at + LIFETIME_SECONDS else None


def forget(request: ConsoleRequest, response: Response, attempt: ConsoleAttempt) -> Response:
    return request.set_cookie(response, _cookie(request, attempt.state), "", max_age=0)
