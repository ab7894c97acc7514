"""What one command's mail will look like."""

from dataclasses import dataclass
from typing import Any

from postroom.enums import Category
from postroom_core.templates.compiler import Expansion
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.layout.page import Ending


@dataclass(frozen=True, slots=True)
class Rendered:
    subject: str
    text: str
    html: str | None
    snapshot: dict[str, Any]


@dataclass(slots=True)
class Design:
    category: Category
    brand: Brand | None
    expansion: Expansion
    ending: Ending
    snapshot: dict[str, Any]
    classified: bool = False
    template: str | None = None
    template_version: int | None = None
    locale: str | None = None

    def render(self, unsubscribe_url: str | None) -> Rendered:
        subject, text, html = self.expansion.subject, self.expansion.text, self.expansion.html
        footer = self.ending.plain(unsubscribe_url)
        return Rendered(
            subject,
            text.rstrip("\n") + footer if footer else text,
            None if html is None else html + self.ending.html(unsubscribe_url),
            self.snapshot,
        )
