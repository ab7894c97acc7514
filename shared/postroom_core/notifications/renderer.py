"""A notification's words on each channel: the topic's template for it, else the title and the Markdown body."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from postroom.commands import Email
from postroom.notifications import Notification
from postroom.results import Reason, Refusal
from postroom_core.notifications.channels import EMAIL, IN_APP
from postroom_core.notifications.classification import TEXT_FIELDS
from postroom_core.notifications.content import NotificationContent
from postroom_core.notifications.topics import Topic
from postroom_core.runtime.addresses import one_line
from postroom_core.templates.classification import NO_CLASSES, Classes
from postroom_core.templates.library import Library
from postroom_core.templates.render_worker import WorkerResults

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
_FIELD_IN_COMMAND = {"variables": "payload", "markdown": "body", "subject": "title"}


def as_markdown(text: str) -> str:
    """Markdown that shows `text` as it is, on one line."""
    return _PUNCTUATION.sub(r"\\\g<0>", one_line(text).strip())


def markdown_link(label: str, url: str) -> str:
    destination = re.sub(r"[<>\\&]", r"\\\g<0>", url)
    return f"[{as_markdown(label)}](<{destination}>)"


@dataclass(frozen=True, slots=True)
class NotificationRenderer:
    command: Notification
    topic: Topic
    templates: Mapping[str, str]
    """By channel."""
    renderings: WorkerResults

    @property
    def title(self) -> str:
        return one_line(self.command.title or "").strip() or self.topic.title

    @property
    def own_fields(self) -> dict[str, str]:
        """The title, the body and the URL, where the command gives them."""
        return {name: value for name in TEXT_FIELDS if (value := getattr(self.command, name))}

    def without(self, fields: Iterable[str]) -> "NotificationRenderer":
        return replace(self, command=self.command.model_copy(update=dict.fromkeys(fields)))

    def classes_for(self, channel: str, classes: Classes) -> Classes:
        """Those of the notification's `classes` that can show on the channel."""
        if channel in self.templates:
            return classes
        return {name: classes[name] for name in self.own_fields if name in classes}

    def mail_fields(self, locale: str | None) -> dict[str, Any]:
        """For an `email.send` command, which still needs its recipient."""
        if EMAIL in self.templates:
            fields = self._templated(EMAIL)
        else:
            url = self.command.url
            parts = (
                f"## {as_markdown(self.title)}",
                self.command.body,
                url and markdown_link("Open", url) + "{.button}",
            )
            fields = {"subject": self.title, "markdown": "\n\n".join(filter(None, parts))}
        return fields | {"category": self.topic.mail_category, "brand": self.topic.brand, "locale": locale}

    def _templated(self, channel: str) -> dict[str, Any]:
        own = {"title": self.title, "body": self.command.body, "url": self.command.url}
        return {"template": self.templates[channel], "variables": own | self.command.payload}

    def render(
        self, library: Library, channel: str, locale: str | None, classes: Classes = NO_CLASSES
    ) -> NotificationContent:
        """A title and plain text: a template's subject and its text without the mail's footer.

        Raises `Refusal` and `CostlyError`.
        """
        command, templated = self.command, channel in self.templates
        severity, payload = command.severity or self.topic.severity, _plain_json(command.payload)
        classes = self.classes_for(channel, classes)
        if not templated and not (command.body or "").strip():
            return NotificationContent(
                severity=severity, title=self.title, body="", url=command.url, payload=payload, classified=bool(classes)
            )
        fields = self._templated(channel) if templated else {"subject": self.title, "markdown": command.body}
        try:
            design = library.design(Email(**fields, brand=self.topic.brand, locale=locale), self.renderings, classes)
        except Refusal as refusal:
            raise Refusal(map(as_notification_reason, refusal.reasons)) from None
        return NotificationContent(
            severity=severity,
            title=design.expansion.subject,
            body=design.expansion.text.strip(),
            markdown=command.body if channel == IN_APP and not templated else None,
            url=command.url,
            payload=payload,
            classified=design.classified,
            template=design.template,
            template_version=design.template_version,
        )


def _plain_json(payload: dict[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = json.loads(json.dumps(payload, default=float))
    return plain


def as_notification_reason(reason: Reason) -> Reason:
    """A reason about a mail's field, as one about the notification's."""
    field = reason.field and re.sub(r"^\w+", lambda name: _FIELD_IN_COMMAND.get(name[0], name[0]), reason.field)
    return reason.model_copy(update={"field": field})
