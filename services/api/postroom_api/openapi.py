"""Completes the OpenAPI document: routes that take commands read their own bodies, so FastAPI sees none."""

from functools import cache
from typing import Any

from fastapi import FastAPI
from fastapi.routing import APIRoute
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from postroom.commands import MAX_COMMANDS, Email
from postroom.notifications import Notification

_COMMANDS: dict[str, type[BaseModel]] = {"/v1/emails": Email, "/v1/notifications": Notification}
# FastAPI may have described a model of the same name as part of an answer.
_SUFFIX = "-Command"
_OTHER_RESULTS = {
    "200": "A duplicate, a suppressed mail, a dry run, or an array of which nothing was queued",
    "409": "Refused: the idempotency key was used for other content",
    "422": "Refused",
    "429": "Refused: the producer's quota is spent",
}


def operation_id(route: APIRoute) -> str:
    return route.name


def describe_commands(api: FastAPI) -> None:
    generate = api.openapi

    @cache
    def completed() -> dict[str, Any]:
        document = generate()
        references, schemas = models_json_schema(
            [(model, "validation") for model in _COMMANDS.values()],
            ref_template=f"#/components/schemas/{{model}}{_SUFFIX}",
        )
        document["components"]["schemas"] |= {name + _SUFFIX: schema for name, schema in schemas["$defs"].items()}
        for path, model in _COMMANDS.items():
            one, operation = references[model, "validation"], document["paths"][path]["post"]
            schema = {"oneOf": [one, {"type": "array", "items": one, "maxItems": MAX_COMMANDS}]}
            operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
            responses = operation["responses"]
            responses |= {code: responses["202"] | {"description": words} for code, words in _OTHER_RESULTS.items()}
        return document

    api.openapi = completed  # type: ignore[method-assign]
