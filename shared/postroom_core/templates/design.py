"""The old form of a result, until its callers use `RenderResult`."""

from dataclasses import fields

from postroom_core.templates.request import Rendered as Rendered  # moved
from postroom_core.templates.request import RenderResult
from postroom_core.templates.review import RenderedPreview


class Design(RenderResult):
    def __init__(self, result: RenderResult) -> None:
        super().__init__(*(getattr(result, field.name) for field in fields(result)))
        self.expansion = result.content

    def render(self, unsubscribe_url: str | None) -> RenderedPreview:
        mail = self.with_footer(unsubscribe_url)
        return RenderedPreview(mail.subject, mail.text, mail.html, self.masked_variables)
