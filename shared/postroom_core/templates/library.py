"""The old form of the renderer, until its callers use `TemplateRenderer`."""

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.commands import Email
from postroom_core.runtime.keyring import KeyRing
from postroom_core.templates.classification import NO_CLASSES, Classes
from postroom_core.templates.design import Design
from postroom_core.templates.render_worker import WorkerResults
from postroom_core.templates.renderer import RendererCache, TemplateRenderer
from postroom_core.templates.request import RenderRequest

_FIELDS = ("template", "template_version", "variables", "subject", "markdown", "html", "text", "brand", "locale")


def _request(email: Email, classes: Classes) -> RenderRequest:
    fields = {name: getattr(email, name) for name in _FIELDS}
    return RenderRequest(**fields, category=email.category, allow_empty=bool(email.envelope), classes=classes)


class Library:
    def __init__(self, renderer: TemplateRenderer) -> None:
        self._renderer = renderer

    async def choose(
        self, connection: AsyncConnection, email: Email, results: WorkerResults, classes: Classes = NO_CLASSES
    ) -> Design:
        return Design(await self._renderer.render(connection, _request(email, classes), results))

    def design(self, email: Email, results: WorkerResults, classes: Classes = NO_CLASSES) -> Design:
        return Design(self._renderer.render_from_memory(_request(email, classes), results))


class Libraries:
    def __init__(self, keyring: KeyRing) -> None:
        self._cache = RendererCache(keyring)

    async def current(self, connection: AsyncConnection) -> Library:
        return Library(await self._cache.current(connection))
