"""Operations on templates."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Category
from postroom.errors import ConflictError
from postroom.results import Result
from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.operation import requires
from postroom_core.admin.reclassification import reclassifying_mail
from postroom_core.admin.trial_mail import send_trial_mail
from postroom_core.config.changes import changing_configuration
from postroom_core.runtime.resources import Runtime
from postroom_core.templates import store
from postroom_core.templates.apply import AUTHOR
from postroom_core.templates.classification import describe_classifications
from postroom_core.templates.definition import (
    MAX_SUBJECT_LENGTH,
    EditPermission,
    Template,
    TemplateSource,
    Version,
    VersionStatus,
)
from postroom_core.templates.rows import load_tables


def needed_to_edit(template: Template) -> Permission:
    return Permission.ADMIN if template.edit_permission is EditPermission.ADMIN else Permission.MANAGE


def is_active_once_approved(version: Version) -> bool:
    return version.status is VersionStatus.DRAFT and version.created_by == AUTHOR


@asynccontextmanager
async def _editing(runtime: Runtime, caller: Caller, name: str) -> AsyncIterator[AsyncConnection]:
    caller.require(Permission.MANAGE, to="change a template")
    async with changing_configuration(runtime.database) as connection:
        caller.require(needed_to_edit(await store.get_template(connection, name)), to="change this template")
        yield connection


@requires(Permission.MANAGE, to="create a template")
async def create(runtime: Runtime, caller: Caller, template: Template, content: TemplateSource) -> Version | None:
    """Create-once: None when the name is taken. A version with classified variables stays a draft."""
    async with changing_configuration(runtime.database) as connection:
        version = await store.create_template(connection, template, content, caller.actor)
        if version is None:
            # Producers ask at every start, which must not make every replica compile its templates again.
            await connection.rollback()
        else:
            await audit(connection, caller.actor, "template.create", template.name, {"status": version.status})
    return version


async def update(runtime: Runtime, caller: Caller, template: Template) -> None:
    """Replaces what the versions share: label, category, brand, owner and edit permission."""
    async with _editing(runtime, caller, template.name) as connection:
        before = await store.get_template(connection, template.name)
        await store.update_template(connection, template)
        changed = [name for name in Template.model_fields if getattr(template, name) != getattr(before, name)]
        await audit(connection, caller.actor, "template.update", template.name, {"changed": changed})


async def save_draft(runtime: Runtime, caller: Caller, name: str, content: TemplateSource) -> Version:
    async with _editing(runtime, caller, name) as connection:
        version = await store.save_draft(connection, name, content, caller.actor)
        await audit(connection, caller.actor, "template.save_draft", name, {"version": version.number})
    return version


async def activate(runtime: Runtime, caller: Caller, name: str, number: int) -> Version:
    async with _editing(runtime, caller, name) as connection:
        return await _activate(connection, caller, name, number)


async def _activate(connection: AsyncConnection, caller: Caller, name: str, number: int) -> Version:
    detail: dict[str, object] = {"version": number}
    if loosened := await store.loosened_by(connection, await store.get_version(connection, name, number)):
        caller.require(
            Permission.ADMIN,
            to=f"loosen the classification of {describe_classifications(loosened)}, as this version does",
        )
        detail["loosens"] = sorted(loosened)
    async with reclassifying_mail(connection) as reclassified:
        version = await store.activate_version(connection, name, number)
    if reclassified:
        detail["reclassified"] = [f"{change.kind} {change.name} {change.detail}" for change in reclassified]
    await audit(connection, caller.actor, "template.activate", name, detail)
    return version


async def retire(runtime: Runtime, caller: Caller, name: str, number: int) -> Version:
    async with _editing(runtime, caller, name) as connection:
        version = await store.retire_version(connection, name, number)
        await audit(connection, caller.actor, "template.retire", name, {"version": number})
    return version


@requires(Permission.ADMIN, to="approve a template for classified data")
async def approve(runtime: Runtime, caller: Caller, name: str, number: int, by: str | None = None) -> Version:
    """`by` names whoever gave the approval, if not the caller. The audit entry has both.

    A draft from the configuration file has only waited for this, so it becomes active too.
    """
    async with changing_configuration(runtime.database) as connection:
        loosened = await store.loosened_by(connection, await store.get_version(connection, name, number))
        version = await store.approve_version(connection, name, number, by or caller.actor)
        detail: dict[str, object] = {"version": number, "approved_by": version.phi_approved_by}
        if loosened:
            detail["loosens"] = sorted(loosened)
        await audit(connection, caller.actor, "template.approve", name, detail)
        if is_active_once_approved(version):
            version = await _activate(connection, caller, name, number)
    return version


@requires(Permission.ADMIN, to="send a test mail")
async def send_test(
    runtime: Runtime, caller: Caller, name: str, number: int, to: str, variables: dict[str, Any] | None = None
) -> Result:
    """Sends any version, a draft too, as its preview shows it: with its sample, unless `variables` are given."""
    async with runtime.database.autocommit() as connection:
        template = await store.get_template(connection, name)
        content = (await store.get_version(connection, name, number)).content
        review = await store.review_content(connection, template, content, variables)
        classification = await store.get_classification(connection, name, await load_tables(connection))
    if (review.classified or classification.classes) and variables is not None:
        # A test skips the approval and the choice of a phi_allowed provider, so no real record may ride on it.
        raise ConflictError("a template with classified variables is tested with its sample only")
    if review.rendered is None:
        raise store.TemplateError(review.problems)
    fields = {
        "to": to,
        "subject": f"[Test] {review.rendered.subject}"[:MAX_SUBJECT_LENGTH],
        "html": review.rendered.html,
        "text": review.rendered.text,
        # The rendering already has its footer, and an optional category would add a second.
        "category": Category.SECURITY if template.category is Category.SECURITY else None,
    }
    return await send_trial_mail(runtime, caller, "template.send_test", name, fields)
