"""Checks a command against its model, with plain reasons that never quote a value."""

import difflib
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from postroom.results import Reason
from postroom_core.intake.decoder import safe_field_name

M = TypeVar("M", bound=BaseModel)

MAX_REASONS = 100
# Describing a mistake takes about 1 KB, and a command can hold 100,000.
MAX_DESCRIBED_ERRORS = 5000

_PLAIN_MESSAGES = {
    "missing": "is required",
    "string_type": "must be a string",
    "string_too_short": "must not be empty",
    "dict_type": "must be an object",
    "model_type": "must be an object",
    "list_type": "must be a list",
    "timezone_aware": "needs an offset from UTC, as in 2027-03-14T09:00:00+05:30",
}
_OWN_ERROR_TYPES = ("value_error", "too_many_recipients")


def validate(model: type[M], fields: Mapping[str, Any]) -> tuple[M | None, list[Reason]]:
    """Returns the reasons and, if possible, a model made from the valid fields, so that later checks can still run."""
    try:
        return model.model_validate(fields, by_name=False), []
    except ValidationError as invalid:
        if invalid.error_count() > MAX_DESCRIBED_ERRORS:
            problem = f"the command has more than {MAX_DESCRIBED_ERRORS:,} unknown or invalid fields"
            return None, [Reason(code="invalid_command", field=None, message=problem)]
        errors = invalid.errors(include_url=False, include_context=False, include_input=False)
    reasons = list(dict.fromkeys(_reason(model, error) for error in errors[:MAX_REASONS]))
    failed = {error["loc"][0] for error in errors if error["loc"]}
    try:
        valid = {name: value for name, value in fields.items() if name not in failed}
        return model.model_validate(valid, by_name=False), reasons
    except ValidationError:
        return None, reasons


def field_path(location: tuple[int | str, ...]) -> str | None:
    """`("to", 1)` becomes `to[1]`. The tags that choose a member of a union are in angle brackets, and left out."""
    steps = [
        f"[{step}]" if isinstance(step, int) else f".{safe_field_name(step) or '?'}"
        for step in location
        if not (isinstance(step, str) and step.startswith("<"))
    ]
    return "".join(steps).removeprefix(".") or None


def describe_validation_error(error: ErrorDetails) -> str:
    """Returns the rest of a sentence that starts with the field's name."""
    if error["type"] in _OWN_ERROR_TYPES:
        return error["msg"].removeprefix("Value error, ")
    _, should, rest = error["msg"].partition(" should ")
    return _PLAIN_MESSAGES.get(error["type"]) or (f"must {rest}" if should else error["msg"])


def _reason(model: type[BaseModel], error: ErrorDetails) -> Reason:
    path = field_path(error["loc"])
    if error["type"] != "extra_forbidden":
        code = {"missing": "missing_field", "too_many_recipients": "too_many_recipients"}.get(error["type"])
        return Reason(code=code or "invalid_field", field=path, message=describe_validation_error(error))
    known = [field.serialization_alias or name for name, field in model.model_fields.items()]
    close = difflib.get_close_matches((path or "").lower(), known, 1) if len(error["loc"]) == 1 else []
    hint = f"; did you mean `{close[0]}`?" if close else ""
    return Reason(code="unknown_field", field=path, message=f"is not a known field{hint}")
