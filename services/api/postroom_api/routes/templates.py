"""Routes for templates and their versions."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from postroom.results import Refusal, Result
from postroom_api.commands import http_status
from postroom_api.dependencies import CurrentCaller, CurrentRuntime, needs
from postroom_api.parameters import Address, Page, StrictModel
from postroom_core.admin import templates
from postroom_core.templates.models import Template, TemplateSource, Version
from postroom_core.templates.review import Review
from postroom_core.templates.store.versions import TemplateDetail, TemplateSummary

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
    created: bool = Field(description="False if the name was taken, in which case nothing changed.")
    template: TemplateDetail


class Trial(StrictModel):
    to: Address
    variables: dict[str, Any] | None = Field(None, description="By default, the version's sample is used.")


@router.get("", dependencies=needs(templates.list_all))
async def list_templates(runtime: CurrentRuntime, caller: CurrentCaller) -> Page[TemplateSummary]:
    return Page(items=await templates.list_all(runtime, caller))


@router.post(
    "",
    status_code=201,
    responses={200: {"model": Ensured, "description": "It existed already"}},
    dependencies=needs(templates.create),
)
async def ensure_template(
    runtime: CurrentRuntime, caller: CurrentCaller, new: NewTemplate, response: Response
) -> Ensured:
    """Create a template unless its name is taken. It is active at once, unless it has classified variables."""
    version = await templates.create(runtime, caller, *new.parts())
    response.status_code = 201 if version else 200
    return Ensured(created=version is not None, template=await templates.get(runtime, caller, new.name))


@router.post("/preview", dependencies=needs(templates.preview_source))
async def preview_source(runtime: CurrentRuntime, caller: CurrentCaller, source: NewTemplate) -> Review:
    """Check and render source that is not stored, with its `sample`."""
    return await templates.preview_source(runtime, caller, *source.parts())


@router.get("/{name}", dependencies=needs(templates.get))
async def get_template(runtime: CurrentRuntime, caller: CurrentCaller, name: str) -> TemplateDetail:
    return await templates.get(runtime, caller, name)


@router.put("/{name}", dependencies=needs(templates.update))
async def update_template(
    runtime: CurrentRuntime, caller: CurrentCaller, name: str, template: Template
) -> TemplateDetail:
    """Replace the settings that all versions share. A field that is left out goes back to its default."""
    if template.name != name:
        raise Refusal.because("invalid_field", "name", "must be the name in the URL; a template cannot be renamed")
    await templates.update(runtime, caller, template)
    return await templates.get(runtime, caller, name)


@router.post("/{name}/versions", status_code=201, dependencies=needs(templates.save_draft))
async def save_draft(runtime: CurrentRuntime, caller: CurrentCaller, name: str, content: TemplateSource) -> Version:
    """Save a draft, which replaces the earlier one of its locale. A draft may have problems; its preview lists them."""
    return await templates.save_draft(runtime, caller, name, content)


@router.get("/{name}/versions/{number}", dependencies=needs(templates.get_version))
async def get_version(runtime: CurrentRuntime, caller: CurrentCaller, name: str, number: int) -> Version:
    return await templates.get_version(runtime, caller, name, number)


@router.get("/{name}/versions/{number}/preview", dependencies=needs(templates.preview_version))
async def preview_version(runtime: CurrentRuntime, caller: CurrentCaller, name: str, number: int) -> Review:
    return await templates.preview_version(runtime, caller, name, number)


@router.post("/{name}/versions/{number}/activate", dependencies=needs(templates.activate))
async def activate_version(runtime: CurrentRuntime, caller: CurrentCaller, name: str, number: int) -> Version:
    """Activate a version, or roll back to a retired one. Loosening a classification needs `admin`."""
    return await templates.activate(runtime, caller, name, number)


@router.post("/{name}/versions/{number}/retire", dependencies=needs(templates.retire))
async def retire_version(runtime: CurrentRuntime, caller: CurrentCaller, name: str, number: int) -> Version:
    return await templates.retire(runtime, caller, name, number)


@router.post("/{name}/versions/{number}/approve", dependencies=needs(templates.approve))
async def approve_version(runtime: CurrentRuntime, caller: CurrentCaller, name: str, number: int) -> Version:
    """Let this version be sent with its classified variables, or loosen a classification.

    A draft that `postroom apply` made becomes active. Any other still has to be activated.
    """
    return await templates.approve(runtime, caller, name, number)


@router.post("/{name}/versions/{number}/test", status_code=202, dependencies=needs(templates.send_test))
async def test_version(
    runtime: CurrentRuntime, caller: CurrentCaller, name: str, number: int, trial: Trial, response: Response
) -> Result:
    """Send a version, even a draft, to one address."""
    result = await templates.send_test(runtime, caller, name, number, trial.to, trial.variables)
    response.status_code = http_status(result)
    return result
