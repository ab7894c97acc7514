"""What a person is told when something goes wrong."""

from http import HTTPStatus

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from postroom.errors import ConflictError, NotFoundError, PostroomError
from postroom.results import Reason, Refusal
from postroom_api.console.request import ConsoleRequest
from postroom_core.access.callers import ForbiddenError
from postroom_core.config.changes import ConfigurationError
from postroom_core.intake.validation import MAX_REASONS, describe_validation_error, field_path
from postroom_core.runtime.database import is_outage
from postroom_core.runtime.logs import describe_error, log

MISTAKES = (PostroomError, Refusal, ValidationError)
"""Errors that the person can put right, and whose words may be shown."""

_STATUSES = {ForbiddenError: 403, NotFoundError: 404, ConflictError: 409}
_TITLES = {403: "Not allowed", 404: "Not found", 500: "Something broke", 503: "The database is away"}


def reason_line(reason: Reason) -> str:
    return f"{reason.field}: {reason.message}" if reason.field else reason.message


def lines_of(mistake: Exception) -> list[str]:
    match mistake:
        case ConfigurationError():
            return mistake.problems
        case Refusal():
            return [reason_line(reason) for reason in mistake.reasons]
        case ValidationError():
            return [
                ": ".join(filter(None, (field_path(error["loc"]), describe_validation_error(error))))
                for error in mistake.errors()[:MAX_REASONS]
            ]
    return [str(mistake)]


def status_of(mistake: Exception) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(mistake, kind)), 422)


def error_page(visit: ConsoleRequest, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        plain = error.detail == HTTPStatus(error.status_code).phrase
        status, headers = error.status_code, error.headers
        lines = ["there is no such page" if plain else error.detail]
    elif isinstance(error, MISTAKES):
        status, lines = status_of(error), lines_of(error)
    elif isinstance(error, ClientDisconnect):
        status, lines = 400, ["the request ended before its form did"]
    elif is_outage(error):
        log.warning("page_postponed", **describe_error(error))
        status, lines = 503, ["Postroom cannot reach PostgreSQL. Commands wait in the broker until it is back"]
    else:
        log.error("page_failed", **describe_error(error))
        status, lines = 500, ["Postroom failed; its log says where"]
    title = _TITLES.get(status, "That did not work")
    response = visit.render("error.html", status_code=status, title=title, lines=lines, section=None)
    response.headers.update(headers or {})
    return response
