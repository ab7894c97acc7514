"""Builds the branded page around Markdown mail, and the footer for every kind of mail."""

from dataclasses import dataclass
from html import escape

from postroom_core.templates.language.locales import language_of
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.layout.markdown import markdown_html
from postroom_core.templates.layout.plain_text import plain_text
from postroom_core.templates.layout.styles import FONT, body_styles, footer_styles, style_sheet

_RIGHT_TO_LEFT = frozenset({"ar", "fa", "he", "ur"})
_UNSUBSCRIBE = {
    "ar": "إلغاء الاشتراك",
    "da": "Afmeld",
    "de": "Abbestellen",
    "es": "Cancelar la suscripción",
    "fr": "Se désabonner",
    "it": "Annulla l’iscrizione",
    "ja": "配信停止",
    "ko": "수신 거부",
    "nl": "Afmelden",
    "pl": "Wypisz się",
    "pt": "Cancelar inscrição",
    "sv": "Avsluta prenumerationen",
    "zh": "退订",
}
_TABLE = '<table role="presentation" width="100%" cellpadding="0" cellspacing="0" border="0"'
_PAGE_END = "</td></tr></table><!--[if mso]></td></tr></table><![endif]--></td></tr></table></body></html>\n"
# This pads the mail program's preview line, which would otherwise continue with the mail's first words.
_PREVIEW_FILLER = "&#847;&zwnj;&nbsp;" * 30


def hidden_preheader(html: str) -> str:
    style = "display:none;max-height:0;overflow:hidden;opacity:0;mso-hide:all"
    return f'<div style="{style}">{html}{_PREVIEW_FILLER}</div>'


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
    """A brand's page, made from tables and inline styles. Only dark mode and narrow screens need the style sheet."""

    def __init__(self, brand: Brand) -> None:
        self.brand = brand
        self._palette = brand.light_palette
        self.styles = body_styles(self._palette)
        self._footer_styles = footer_styles(self._palette)
        self._style_sheet = style_sheet(brand.dark_palette)
        address = [line.strip() for line in (brand.postal_address or "").splitlines() if line.strip()]
        self._address = ", ".join(line.rstrip(",") for line in address)
        self._footer_html = self._brand_footer()
        self._footer_text = plain_text(self._footer_html).replace("\n\n", "\n")
        self._header = self._brand_header()
        self.recent_markdown: dict[str, tuple[str, str]] = {}
        """The HTML and plain text of the latest untemplated Markdown bodies, by their source."""

    def page_start(self, locale: str, preheader_html: str = "") -> str:
        colors = self._palette
        direction = "rtl" if language_of(locale) in _RIGHT_TO_LEFT else "ltr" if locale else "auto"
        language = f'lang="{locale or "und"}" dir="{direction}"'
        return (
            f'<!doctype html>\n<html {language}><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width,initial-scale=1">'
            '<meta name="x-apple-disable-message-reformatting">'
            '<meta name="color-scheme" content="light dark"><meta name="supported-color-schemes" content="light dark">'
            f"{self._style_sheet}</head>\n"
            f'<body class="page" style="margin:0;padding:0;background:{colors.background};'
            f'-webkit-text-size-adjust:100%">{preheader_html}\n'
            f'{_TABLE} {language} class="page" style="background:{colors.background}"><tr>'
            '<td align="center" class="edge" style="padding:40px 16px">'
            '<!--[if mso]><table role="presentation" width="600" cellpadding="0" cellspacing="0"><tr><td><![endif]-->'
            f'{_TABLE} style="max-width:600px;table-layout:fixed">{self._header}\n'
            f'<tr><td class="card" style="padding:40px 40px 24px;background:{colors.card};'
            f"border:1px solid {colors.border};border-radius:12px;font-family:{FONT};font-size:16px;line-height:26px;"
            f'color:{colors.text};text-align:start;overflow-wrap:break-word">\n'
        )

    def footer(self, locale: str) -> Footer:
        label = _UNSUBSCRIBE.get(language_of(locale), "Unsubscribe")
        cell = f"padding:24px 40px 0;font-family:{FONT};font-size:13px;line-height:20px;text-align:start"
        return Footer(
            html_before=f'\n</td></tr>\n<tr><td class="side" style="{cell}">{self._footer_html}',
            html_link=(f'<p{self._footer_styles["p"]}><a href="', f'"{self._footer_styles["a"]}>{label}</a></p>'),
            html_after=_PAGE_END,
            text=self._footer_text,
            unsubscribe_label=label,
        )

    def minimal_footer(self, locale: str, closing_html: str, *, with_address: bool) -> Footer:
        """Returns the footer for HTML and MJML mail. It inherits the text colour, as the background is unknown."""
        label = _UNSUBSCRIBE.get(language_of(locale), "Unsubscribe")
        address = self._address if with_address else ""
        font = f"font-family:{FONT};font-size:13px;line-height:20px;text-align:center"
        address_tag = f'<p class="postroom-footer" style="margin:0;padding:16px 24px 0;{font}">'
        link_tag = f'<p class="postroom-footer" style="margin:0;padding:8px 24px 16px;{font}">'
        return Footer(
            html_before=f"{address_tag}{escape(address)}</p>" if address else "",
            html_link=(f'{link_tag}<a href="', f'" style="color:inherit;text-decoration:underline">{label}</a></p>'),
            html_after=closing_html,
            text=address,
            unsubscribe_label=label,
        )

    def _brand_header(self) -> str:
        brand = self.brand
        font = f"font-family:{FONT};font-size:20px;line-height:28px;font-weight:700;color:{self._palette.text}"
        if brand.logo_url:
            alt = escape(brand.logo_alt or brand.label or "")
            image = f'alt="{alt}" width="{brand.logo_width}" style="border:0;max-width:100%;height:auto;{font}'
            light = "ink light" if brand.dark_logo_url else "ink"
            logo = f'<img src="{escape(brand.logo_url)}" class="{light}" {image};display:block">'
            if brand.dark_logo_url:
                dark = f'<img src="{escape(brand.dark_logo_url)}" class="ink dark" {image};display:none">'
                logo += f"<!--[if !mso]><!-->{dark}<!--<![endif]-->"
        elif brand.label:
            logo = f'<span class="ink" style="{font};letter-spacing:-0.2px">{escape(brand.label)}</span>'
        else:
            return ""
        if brand.site_url:
            logo = f'<a href="{escape(brand.site_url)}" style="display:inline-block;text-decoration:none">{logo}</a>'
        return f'<tr><td class="side" style="padding:0 40px 20px;text-align:start">{logo}</td></tr>'

    def _brand_footer(self) -> str:
        styles = self._footer_styles
        links = [
            f'<a href="{escape(link.url)}"{styles["a"]}>{escape(link.label)}</a>' for link in self.brand.social_links
        ]
        address = self._address and f'<span dir="auto">{escape(self._address)}</span>'
        lines = filter(None, (" &middot; ".join(links), address))
        return markdown_html(self.brand.footer or "", styles) + "".join(f"<p{styles['p']}>{line}</p>" for line in lines)
