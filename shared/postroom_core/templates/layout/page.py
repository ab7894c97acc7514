"""Builds the branded page around Markdown mail, and the footer for every kind of mail."""

import re
from dataclasses import dataclass
from functools import cached_property
from html import escape

from postroom_core.mime.plain_text import plain_text
from postroom_core.templates.language.letters import direction_of, may_be_written_in
from postroom_core.templates.language.locales import script_of
from postroom_core.templates.language.program import layout_slot
from postroom_core.templates.layout.brand import Brand, Palette
from postroom_core.templates.layout.markdown import Styles, markdown_html
from postroom_core.templates.layout.styles import BodyColors, Typography, body_styles, footer_styles, style_sheet

_CACHED_PAGES = 200
_ARABIC, _HAN = re.compile(r"[\u0620-\u064a]"), re.compile(r"[\u4e00-\u9fff]")
_TABLE = '<table role="presentation" width="100%" cellpadding="0" cellspacing="0" border="0"'
_PAGE_END = "</td></tr></table><!--[if mso]></td></tr></table><![endif]--></td></tr></table></body></html>\n"
# This pads the mail program's preview line, which would otherwise continue with the mail's first words.
_PREVIEW_FILLER = "&#847;&zwnj;&nbsp;" * 30


def hidden_preheader(html: str) -> str:
    style = "display:none;max-height:0;overflow:hidden;opacity:0;mso-hide:all"
    return f'<div style="{style}">{html}{_PREVIEW_FILLER}</div>'


def template_styles(locale: str, direction: str) -> Styles:
    """The styles of a Markdown template. Its colours are slots, so that it is compiled once for all brands."""
    return body_styles(BodyColors(*map(layout_slot, BodyColors._fields)), Typography(script_of(locale), direction))


def template_page_start(preheader_html: str) -> str:
    return layout_slot("head") + preheader_html + layout_slot("card")


@dataclass(frozen=True, slots=True)
class Footer:
    """Everything after a mail's own content. It is kept in parts because the unsubscribe link is known last."""

    html_before: str
    html_link: tuple[str, str]
    """The HTML before and after the unsubscribe URL."""
    html_after: str
    text: str
    unsubscribe_label: str

    def html(self, unsubscribe_url: str | None) -> str:
        link = escape(unsubscribe_url).join(self.html_link) if unsubscribe_url else ""
        return self.html_before + link + self.html_after

    def plain_text(self, unsubscribe_url: str | None) -> str:
        lines = [self.text] if self.text else []
        if unsubscribe_url:
            lines.append(f"{self.unsubscribe_label}: {unsubscribe_url}")
        return "\n\n-- \n" + "\n".join(lines) + "\n" if lines else ""


class Layout:
    """Holds a brand's page for each locale."""

    def __init__(self, brand: Brand) -> None:
        self.brand = brand
        self._pages: dict[tuple[str, str], Page] = {}
        self.recent_markdown: dict[tuple[Typography, str], tuple[str, str]] = {}
        """The HTML and plain text of the latest untemplated Markdown bodies, by their typography and source."""

    def page(self, locale: str, direction: str) -> "Page":
        """`locale` is the language of the mail's text."""
        key = locale, direction
        if key not in self._pages:
            if len(self._pages) >= _CACHED_PAGES:
                self._pages.clear()
            self._pages[key] = Page(self.brand, *key)
        return self._pages[key]


class Page:
    """A brand's page, made from tables and inline styles. Only dark mode and narrow screens need the style sheet.

    Each part is built at its first use, because every tenant may have a brand, and most mail needs few of the parts.
    """

    def __init__(self, brand: Brand, locale: str, direction: str) -> None:
        self.brand = brand.translated(locale)
        self.typography = Typography(script_of(locale), direction)
        self._locale = locale
        # Webmail drops the attributes of `html`, and Outlook needs `align`, so every cell repeats the direction.
        self._cell = f'dir="{direction}"' + (' align="right"' if direction == "rtl" else "")
        address = [line.strip() for line in (self.brand.postal_address or "").splitlines() if line.strip()]
        self._address = _address_separator(address).join(line.rstrip(",،") for line in address)
        self._unsubscribe_label = brand.texts(locale).get("unsubscribe")
        self._minimal_footers: dict[tuple[str, bool], Footer] = {}

    @cached_property
    def _palette(self) -> Palette:
        return self.brand.light_palette

    @cached_property
    def styles(self) -> Styles:
        return body_styles(BodyColors.of(self._palette), self.typography)

    @property
    def start(self) -> str:
        return self.slots["head"] + self.slots["card"]

    @cached_property
    def slots(self) -> dict[str, str]:
        """What fills the slots of `template_styles` and `template_page_start`."""
        colors, typography = self._palette, self.typography
        language = f'lang="{self._locale or "und"}" dir="{typography.direction}"'
        head = (
            f'<!doctype html>\n<html {language}><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width,initial-scale=1">'
            '<meta name="x-apple-disable-message-reformatting">'
            '<meta name="color-scheme" content="light dark"><meta name="supported-color-schemes" content="light dark">'
            f"{style_sheet(self.brand.dark_palette, typography)}</head>\n"
            f'<body class="page" style="margin:0;padding:0;background:{colors.background};'
            '-webkit-text-size-adjust:100%">'
        )
        card = (
            f'\n{_TABLE} {language} class="page" style="background:{colors.background}"><tr>'
            '<td align="center" class="edge" style="padding:40px 16px">'
            '<!--[if mso]><table role="presentation" width="600" cellpadding="0" cellspacing="0"><tr><td><![endif]-->'
            f'{_TABLE} style="max-width:600px;table-layout:fixed">{self._brand_header()}\n'
            f'<tr><td class="card" {self._cell} style="padding:40px 40px 24px;background:{colors.card};'
            f"border:1px solid {colors.border};border-radius:12px;font-family:{typography.font};font-size:16px;"
            f"line-height:26px;color:{colors.text};text-align:{typography.side};overflow-wrap:break-word"
            f'{typography.line_breaking}">\n'
        )
        return BodyColors.of(colors)._asdict() | {"head": head, "card": card}

    @cached_property
    def footer(self) -> Footer:
        html, label = self._brand_footer(), self._unsubscribe_label
        styles, font = self._footer_styles(label), self.typography.font
        cell = f"padding:24px 40px 0;font-family:{font};font-size:13px;line-height:20px"
        return Footer(
            html_before=f'\n</td></tr>\n<tr><td class="side" {self._cell} style="{cell}">{html}',
            html_link=(f'<p{styles["p"]}><a href="', f'"{styles["a"]}>{escape(label)}</a></p>'),
            html_after=_PAGE_END,
            text=plain_text(html).replace("\n\n", "\n"),
            unsubscribe_label=label,
        )

    def minimal_footer(self, closing_html: str, *, with_address: bool) -> Footer:
        """Returns the footer for HTML and MJML mail. It inherits the text colour, as the background is unknown."""
        if (key := (closing_html, with_address)) not in self._minimal_footers:
            self._minimal_footers[key] = self._minimal_footer(*key)
        return self._minimal_footers[key]

    def _minimal_footer(self, closing_html: str, with_address: bool) -> Footer:
        address, label = self._address if with_address else "", self._unsubscribe_label
        font = f"font-family:{self.typography.font};font-size:13px;line-height:20px;text-align:center"
        language = f' lang="{self._locale}"' if self._locale else ""

        def paragraph(words: str, padding: str) -> str:
            style = f"margin:0;padding:{padding};{font}"
            return f'<p class="postroom-footer"{language} dir="{self._direction_of(words)}" style="{style}">'

        link_end = f'" style="color:inherit;text-decoration:underline">{escape(label)}</a></p>'
        return Footer(
            html_before=f"{paragraph(address, '16px 24px 0')}{escape(address)}</p>" if address else "",
            html_link=(f'{paragraph(label, "8px 24px 16px")}<a href="', link_end),
            html_after=closing_html,
            text=address,
            unsubscribe_label=label,
        )

    def _brand_header(self) -> str:
        brand, typography = self.brand, self.typography
        font = f"font-family:{typography.font};font-size:20px;line-height:28px;font-weight:700"
        font += f";color:{self._palette.text}"
        if brand.logo_url:
            alt = escape(brand.logo_alt or brand.label or "")
            image = f'alt="{alt}" width="{brand.logo_width}" style="border:0;max-width:100%;height:auto;{font}'
            light = "ink light" if brand.dark_logo_url else "ink"
            logo = f'<img src="{escape(brand.logo_url)}" class="{light}" {image};display:block">'
            if brand.dark_logo_url:
                dark = f'<img src="{escape(brand.dark_logo_url)}" class="ink dark" {image};display:none">'
                logo += f"<!--[if !mso]><!-->{dark}<!--<![endif]-->"
        elif brand.label:
            style, direction = font + typography.tightened(0.2), self._direction_of(brand.label)
            logo = f'<span class="ink" dir="{direction}" style="{style}">{escape(brand.label)}</span>'
        else:
            return ""
        if brand.site_url:
            logo = f'<a href="{escape(brand.site_url)}" style="display:inline-block;text-decoration:none">{logo}</a>'
        style = f"padding:0 40px 20px;text-align:{typography.side}"
        return f'<tr><td class="side" {self._cell} style="{style}">{logo}</td></tr>'

    def _direction_of(self, words: str) -> str:
        """A part of the brand that is not translated keeps its own direction."""
        return direction_of(words, self._locale if self._locale and may_be_written_in(words, self._locale) else "")

    def _footer_styles(self, words: str) -> Styles:
        return footer_styles(self._palette, self.typography, self._direction_of(words))

    def _brand_footer(self) -> str:
        source, links = self.brand.footer or "", self.brand.social_links
        html = markdown_html(source, self._footer_styles(source))
        if links:
            styles = self._footer_styles(" ".join(link.label for link in links))
            anchors = (f'<a href="{escape(link.url)}"{styles["a"]}>{escape(link.label)}</a>' for link in links)
            html += f"<p{styles['p']}>{' &middot; '.join(anchors)}</p>"
        if self._address:
            html += f"<p{self._footer_styles(self._address)['p']}>{escape(self._address)}</p>"
        return html


def _address_separator(lines: list[str]) -> str:
    """Arabic has a comma of its own, and Chinese and Japanese addresses are written without one."""
    address = "".join(lines)
    return "، " if _ARABIC.search(address) else " " if _HAN.search(address) else ", "
