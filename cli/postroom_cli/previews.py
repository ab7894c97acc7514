"""Renders the templates of a configuration file as a send would, with no server."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from postroom.errors import NotFoundError
from postroom_cli.configuration_file import ConfigurationFile
from postroom_core.config.changes import ConfigurationError
from postroom_core.mime.builder import build_mime
from postroom_core.mime.mail import Mail
from postroom_core.runtime.addresses import Mailbox
from postroom_core.templates.built_in import SECURE_MESSAGE, SECURE_MESSAGE_CONTENT
from postroom_core.templates.definition import NO_LOCALE, Template, TemplateSource
from postroom_core.templates.design import Rendered
from postroom_core.templates.language.locales import best_locale
from postroom_core.templates.review import review
from postroom_core.templates.rows import TemplateContext
from postroom_core.templates.sections import merged_with_stored, read_sections

_NOTHING_STORED = TemplateContext({}, {})
_READER = Mailbox("reader@example.com")
_ANY_SENDER = Mailbox("sender@example.com")


@dataclass(frozen=True, slots=True)
class Choices:
    """What a command could choose. Without a locale, every translation is rendered."""

    names: Sequence[str] = ()
    locale: str = NO_LOCALE
    brand: str | None = None
    variables: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Preview:
    template: str
    locale: str | None
    subject: str
    html: Path
    text: Path
    eml: Path


@dataclass(frozen=True, slots=True)
class _Translations:
    template: Template
    default_locale: str
    by_locale: dict[str, TemplateSource]


def write_previews(file: ConfigurationFile, base_dir: Path, choices: Choices, out: Path) -> list[Preview]:
    """Writes nothing unless all of them can be rendered."""
    context = merged_with_stored(file, _NOTHING_STORED)
    if choices.brand is not None and choices.brand not in context.brands:
        raise NotFoundError(f"the file has no brand {choices.brand}; there are: {', '.join(context.brands) or 'none'}")
    mails, problems = [], []
    for found in _chosen(file, base_dir, choices.names):
        template = found.template.model_copy(update={"brand": choices.brand or found.template.brand})
        for locale in [choices.locale] if choices.locale else found.by_locale:
            content = found.by_locale[best_locale(locale, found.by_locale, found.default_locale)]
            reviewed = review(template, content, context, choices.variables, locale)
            for problem in reviewed.problems:
                problems.append(f"template {template.name}: {problem.message if problem.part == 'sample' else problem}")
            if reviewed.rendered:
                mails.append((template.name, locale, reviewed.rendered))
    if problems:
        raise ConfigurationError(dict.fromkeys(problems))
    sender = next((provider.default_sender for provider in file.providers or [] if provider.default), _ANY_SENDER)
    out.mkdir(parents=True, exist_ok=True)
    return [_write(out, name, locale, rendered, sender) for name, locale, rendered in mails]


def _chosen(file: ConfigurationFile, base_dir: Path, names: Sequence[str]) -> list[_Translations]:
    known: dict[str, _Translations] = {}
    for wanted in read_sections(file, base_dir, _NOTHING_STORED):
        translations = known.setdefault(wanted.template.name, _Translations(wanted.template, wanted.default_locale, {}))
        translations.by_locale[wanted.content.locale] = wanted.content
    names = list(dict.fromkeys(names or known))
    if not names:
        raise NotFoundError("the file has no `templates`")
    known.setdefault(SECURE_MESSAGE.name, _Translations(SECURE_MESSAGE, NO_LOCALE, {NO_LOCALE: SECURE_MESSAGE_CONTENT}))
    if unknown := [name for name in names if name not in known]:
        raise NotFoundError(f"the file has no template {unknown[0]}; there are: {', '.join(known)}")
    return [known[name] for name in names]


def _write(out: Path, name: str, locale: str, rendered: Rendered, sender: Mailbox) -> Preview:
    stem = f"{name}.{locale}" if locale else name
    html, text, eml = (out / f"{stem}.{suffix}" for suffix in ("html", "txt", "eml"))
    mail = Mail(
        id="0",
        rfc_message_id=f"<preview.{stem}@{sender.domain}>",
        date=datetime.now(UTC),
        sender=sender,
        recipients=(_READER.address,),
        to=(_READER,),
        subject=rendered.subject,
        text=rendered.text,
        html=rendered.html,
    )
    html.write_text(rendered.html or "", encoding="utf-8")
    text.write_text(rendered.text, encoding="utf-8")
    eml.write_bytes(build_mime(mail))
    return Preview(name, locale or None, rendered.subject, html, text, eml)
