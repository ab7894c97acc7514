"""What a topic classifies. One command feeds every channel, so what one of its templates classifies is so for all."""

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from postroom_core.notifications.content import NotificationContent
from postroom_core.notifications.topics import Topic
from postroom_core.templates.classification import (
    UNCLASSIFIED,
    Classes,
    TemplateClassification,
    merge_classifications,
    strictest,
)
from postroom_core.templates.language.variables import Classification

OWN_FIELDS = ("title", "body", "url")
"""Of a command. Templates get them beside the payload, and a channel without a template shows them."""
DIGEST_ITEMS = "items"

# A shorter value would be found in most texts.
_MIN_SEARCHED_LENGTH = 3
# Many scripts put no space between words, so each letter outside ASCII counts as a word.
_WORD = re.compile(r"[a-z0-9]+|[^\W_]")


def topic_classes(topic: Topic, templates: Mapping[str, TemplateClassification]) -> Classes:
    return merge_classifications(
        *(templates.get(name, UNCLASSIFIED).classes for name in topic.templates.values()),
        *(item_classes(templates.get(name, UNCLASSIFIED)) for name in topic.digest_templates.values()),
    )


def item_classes(digest_template: TemplateClassification) -> Classes:
    """What a digest's template classifies in the notifications that it lists. Its own `body` is that list as text."""
    classes = digest_template.classes
    found = {
        name: strictest(map(classes.get, (name, "body", DIGEST_ITEMS, f"{DIGEST_ITEMS}.{name}"))) for name in OWN_FIELDS
    }
    return {name: classification for name, classification in found.items() if classification}


def with_quotes(classes: Classes, own: Mapping[str, str], payload: Mapping[str, Any]) -> Classes:
    """Adds the title, the body and the URL, which are in `own`, where they repeat a classified value."""
    if not classes:
        return classes
    values = set(_classified_values(own, classes)) | set(_classified_values(payload, classes))
    phrases = [(f" {words} ", one) for value, one in values if len(words := _words(value)) >= _MIN_SEARCHED_LENGTH]
    texts = {field: f" {_words(text)} " for field, text in own.items() if field not in classes}
    found = {field: strictest(one for phrase, one in phrases if phrase in text) for field, text in texts.items()}
    return merge_classifications(classes, {field: one for field, one in found.items() if one})


def _words(text: str) -> str:
    """Without the letter case, Markdown, punctuation and percent-encoding in which a quote may differ."""
    return " ".join(_WORD.findall(unquote(text).casefold()))


def _classified_values(
    value: object, classes: Classes, prefix: str = "", classification: Classification | None = None
) -> Iterator[tuple[str, Classification]]:
    if isinstance(value, list):
        for entry in value:
            yield from _classified_values(entry, classes, prefix, classification)
    elif isinstance(value, Mapping):
        for key, entry in value.items():
            yield from _classified_values(entry, classes, f"{prefix}{key}.", classes.get(prefix + key, classification))
    elif classification and value is not None and not isinstance(value, bool):
        yield str(value), classification


def is_outdated(content: NotificationContent, classes: Classes) -> bool:
    """Whether the topic has classified more since this was rendered. Nothing tells then which of its words are."""
    return not classes.keys() <= set(content.known_classified)


def withhold(content: NotificationContent, topic: Topic, fields: Container[str]) -> NotificationContent:
    """For an account that is not `phi_allowed`: without the payload, and without these of the `OWN_FIELDS`."""
    return replace(
        content,
        title=topic.title if "title" in fields else content.title,
        body="" if "body" in fields else content.body,
        url=None if "url" in fields else content.url,
        markdown=None,
        payload={},
        classified=False,
    )
