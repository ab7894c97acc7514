"""Renders a notification for one channel: with the topic's template if there is one, else from its title and body."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from postroom.addresses import one_line
from postroom.notifications import Notification
from postroom.results import Reason, Refusal
from postroom_core.accounts.account import EMAIL
from postroom_core.notifications.channels import IN_APP
from postroom_core.notifications.classification import TEXT_FIELDS
from postroom_core.notifications.content import NotificationContent
from postroom_core.notifications.topics import Topic
from postroom_core.templates.classification import NO_CLASSES, Classes
from postroom_core.templates.render_worker import WorkerResults
from postroom_core.templates.renderer import TemplateRenderer
from postroom_core.templates.request import RenderRequest

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
_FIELD_IN_COMMAND = {"variables": "payload", "markdown": "body", "subject": "title"}


def escape_markdown(text: str) -> str:
    """Returns Markdown that shows `text` literally, on one line."""
    return _PUNCTUATION.sub(r"\\\g<0>", one_line(text).strip())


def markdown_link(label: str, url: str) -> str:
    destination = re.sub(r"[<>\\&]", r"\\\g<0>", url)
    return f"[{escape_markdown(label)}](<{destination}>)"


@dataclass(frozen=True, slots=True)
class NotificationRenderer:
    command: Notification
    topic: Topic
    template_names: Mapping[str, str]
    """The topic's `templates`, or for a digest its `digest_templates`."""
    worker_results: WorkerResults

    @property
    def title(self) -> str:
        return one_line(self.command.title or "").strip() or self.topic.title

    @property
    def text_fields(self) -> dict[str, str]:
        """The title, the body and the URL, if the command gives them."""
        return {name: value for name in TEXT_FIELDS if (value := getattr(self.command, name))}

    def without(self, fields: Iterable[str]) -> "NotificationRenderer":
        return replace(self, command=self.command.model_copy(update=dict.fromkeys(fields)))

    def classes_for(self, channel: str, classes: Classes) -> Classes:
        """Keep only the classified values that can appear on the channel."""
        if channel in self.template_names:
            return classes
        return {name: classes[name] for name in self.text_fields if name in classes}

    def mail_request(self, locale: str | None, classes: Classes) -> RenderRequest:
        """Without a template, the mail shows the title as a heading, then the body, then a button for the URL."""
        button = self.command.url and markdown_link("Open", self.command.url) + "{.button}"
        markdown = "\n\n".join(filter(None, (f"## {escape_markdown(self.title)}", self.command.body, button)))
        request = self._request(EMAIL, markdown, locale, classes)
        request.category = self.topic.mail_category
        return request

    def _request(self, channel: str, markdown: str | None, locale: str | None, classes: Classes) -> RenderRequest:
        request = RenderRequest(brand=self.topic.brand, locale=locale, classes=self.classes_for(channel, classes))
        if channel in self.template_names:
            fields = {"title": self.title, "body": self.command.body, "url": self.command.url}
            request.template, request.variables = self.template_names[channel], fields | self.command.payload
        else:
            request.subject, request.markdown = self.title, markdown
        return request

    def render(
        self, templates: TemplateRenderer, channel: str, locale: str | None, classes: Classes = NO_CLASSES
    ) -> NotificationContent:
        """A template's subject becomes the title, and its plain text without the mail footer becomes the body.

        Raises `Refusal` or `NeedsWorkerError`.
        """
        command, templated = self.command, channel in self.template_names
        request = self._request(channel, command.body, locale, classes)
        title_only = NotificationContent(
            severity=command.severity or self.topic.severity,
            title=self.title,
            body="",
            url=command.url,
            # Commands are decoded with exact decimals, but the stored payload holds ordinary JSON numbers.
            payload=json.loads(json.dumps(command.payload, default=float)),
            classified=bool(request.classes),
        )
        if not templated and not (command.body or "").strip():
            return title_only
        try:
            rendered = templates.render_from_memory(request, self.worker_results)
        except Refusal as refusal:
            raise Refusal(map(as_notification_reason, refusal.reasons)) from None
        return replace(
            title_only,
            title=rendered.content.subject,
            body=rendered.content.text.strip(),
            markdown=command.body if channel == IN_APP and not templated else None,
            classified=rendered.classified,
            template=rendered.template,
            template_version=rendered.template_version,
        )


def as_notification_reason(reason: Reason) -> Reason:
    """The renderer names a mail's fields, such as `markdown`. Name the notification's instead, such as `body`."""
    field = reason.field and re.sub(r"^\w+", lambda name: _FIELD_IN_COMMAND.get(name[0], name[0]), reason.field)
    return reason.model_copy(update={"field": field})
