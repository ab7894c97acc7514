"""Templates and their versions."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from postroom.results import Refusal, Result
from postroom_api.backend import Backend
from postroom_api.commands import http_status
from postroom_api.dependencies import Admin, Manager, Shared, Viewer
from postroom_api.pagination import Page
from postroom_api.parameters import Address, Given
from postroom_core.admin import templates as operations
from postroom_core.templates import store
from postroom_core.templates.definition import Template, TemplateSource, Version
from postroom_core.templates.review import Review, review_in_thread
from postroom_core.templates.rows import load_context
from postroom_core.templates.store import TemplateDetail, TemplateSummary

router = APIRouter(prefix="/templates", tags=["templates"])


class NewTemplate(TemplateSource, Template):
    """A template with its first version, as in the configuration file."""

    def parts(self) -> tuple[Template, TemplateSource]:
        fields: dict[str, Any] = dict(self)
        return (
            Template(**{name: fields[name] for name in Template.model_fields}),
            TemplateSource(**{name: fields[name] for name in TemplateSource.model_fields}),
        )


class Ensured(BaseModel, frozen=True):
    created: bool = Field(description="False when the name was taken; nothing has changed then.")
    template: TemplateDetail


class Trial(Given):
    to: Address
    variables: dict[str, Any] | None = Field(None, description="The sample's, when left out.")


async def _template(backend: Backend, name: str) -> TemplateDetail:
    async with backend.database.autocommit() as connection:
        return await store.get_template(connection, name)


@router.get("")
async def list_templates(backend: Shared, _: Viewer) -> Page[TemplateSummary]:
    async with backend.database.autocommit() as connection:
        return Page(items=await store.list_templates(connection))


@router.post("", status_code=201, responses={200: {"model": Ensured, "description": "It was there already"}})
async def ensure_template(backend: Shared, caller: Manager, new: NewTemplate, response: Response) -> Ensured:
    """Create it unless the name is taken. It is active at once, unless it has classified variables to approve."""
    version = await operations.create(backend.runtime, caller, *new.parts())
    response.status_code = 201 if version else 200
    return Ensured(created=version is not None, template=await _template(backend, new.name))


@router.post("/preview")
async def preview_source(backend: Shared, _: Manager, source: NewTemplate) -> Review:
    """Check and render source that is not stored, with its `sample`."""
    async with backend.database.autocommit() as connection:
        context = await load_context(connection)
    return await review_in_thread(*source.parts(), context)


@router.get("/{name}")
async def get_template(backend: Shared, _: Viewer, name: str) -> TemplateDetail:
    return await _template(backend, name)


@router.put("/{name}")
async def update_template(backend: Shared, caller: Manager, name: str, template: Template) -> TemplateDetail:
    """Replace what the versions share. What is left out goes back to its default."""
    if template.name != name:
        raise Refusal.because("invalid_field", "name", "must be the name in the URL; a template cannot be renamed")
    await operations.update(backend.runtime, caller, template)
    return await _template(backend, name)


@router.post("/{name}/versions", status_code=201)
async def save_draft(backend: Shared, caller: Manager, name: str, content: TemplateSource) -> Version:
    """It replaces the earlier draft of its locale. A draft may have problems; its preview lists them."""
    return await operations.save_draft(backend.runtime, caller, name, content)


@router.get("/{name}/versions/{number}")
async def get_version(backend: Shared, _: Viewer, name: str, number: int) -> Version:
    async with backend.database.autocommit() as connection:
        return await store.get_version(connection, name, number)


@router.get("/{name}/versions/{number}/preview")
async def preview_version(backend: Shared, _: Viewer, name: str, number: int) -> Review:
    async with backend.database.autocommit() as connection:
        template = await store.get_template(connection, name)
        version = await store.get_version(connection, name, number)
        context = await load_context(connection)
    return await review_in_thread(template, version.content, context)


@router.post("/{name}/versions/{number}/activate")
async def activate_version(backend: Shared, caller: Manager, name: str, number: int) -> Version:
    """Activating a retired version again is how to roll back. One that loosens a classification needs an admin."""
    return await operations.activate(backend.runtime, caller, name, number)


@router.post("/{name}/versions/{number}/retire")
async def retire_version(backend: Shared, caller: Manager, name: str, number: int) -> Version:
    return await operations.retire(backend.runtime, caller, name, number)


@router.post("/{name}/versions/{number}/approve")
async def approve_version(backend: Shared, caller: Admin, name: str, number: int) -> Version:
    """Let this version be sent with its classified variables, or loosen a classification.

    A draft that `postroom apply` made becomes active. Any other still has to be activated.
    """
    return await operations.approve(backend.runtime, caller, name, number)


@router.post("/{name}/versions/{number}/test", status_code=202)
async def test_version(
    backend: Shared, caller: Admin, name: str, number: int, trial: Trial, response: Response
) -> Result:
    """Send it, even as a draft, to one address."""
    result = await operations.send_test(backend.runtime, caller, name, number, trial.to, trial.variables)
    response.status_code = http_status(result)
    return result
