"""The inline style of each Markdown element. CSS classes exist only so that the style sheet can override it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from postroom_core.templates.layout.brand import Palette
from postroom_core.templates.layout.markdown import Styles

_FONTS = "-apple-system,BlinkMacSystemFont,'Segoe UI',Roboto,Helvetica,Arial"
# Chinese and Japanese share characters but draw them differently, and many mail programs ignore `lang` when they pick
# a font. Each script has its font for Windows first, and then those for Apple's systems and for Linux.
_SCRIPT_FONTS = {
    "Jpan": "Meiryo,'Hiragino Sans','Hiragino Kaku Gothic ProN','Noto Sans CJK JP'",
    "Hans": "'Microsoft YaHei','PingFang SC','Noto Sans CJK SC'",
    "Hant": "'Microsoft JhengHei','PingFang TC','Noto Sans CJK TC'",
    "Kore": "'Malgun Gothic','Apple SD Gothic Neo','Noto Sans CJK KR'",
    "Arab": "Tahoma,'Geeza Pro','Noto Sans Arabic'",
}
_MONOSPACE = "ui-monospace,Menlo,Consolas,monospace"
# This shows the line breaks inside a value, although a value cannot add a <br>.
_KEEP_LINE_BREAKS = "white-space:pre-line"


@dataclass(frozen=True, slots=True)
class Typography:
    """What the script of a mail's text decides about its look."""

    script: str
    """The ISO 15924 code, which is empty if it is not known."""
    direction: str
    """`ltr`, `rtl` or `auto`."""

    @property
    def font(self) -> str:
        return ",".join(filter(None, (_FONTS, _SCRIPT_FONTS.get(self.script), "sans-serif")))

    @property
    def outlook_font(self) -> str:
        return _SCRIPT_FONTS.get(self.script, "Arial").partition(",")[0]

    @property
    def side(self) -> str:
        """The side on which lines begin. It is named, because Outlook does not know `text-align:start`."""
        return {"ltr": "left", "rtl": "right"}.get(self.direction, "start")

    @property
    def line_breaking(self) -> str:
        """Korean breaks at spaces, and a Japanese line must not begin with a small kana."""
        return {"Kore": ";word-break:keep-all", "Jpan": ";line-break:strict"}.get(self.script, "")

    def tightened(self, pixels: float) -> str:
        """Letter spacing pulls joined letters apart, and crowds square ones."""
        return f";letter-spacing:-{pixels}px" if self.direction != "rtl" and self.script in ("", "Latn") else ""


class BodyColors(NamedTuple):
    """The colours of a palette that a Markdown body uses."""

    accent: str
    button_text: str
    text: str
    muted: str
    border: str
    tint: str

    @classmethod
    def of(cls, palette: Palette) -> Self:
        return cls(*(getattr(palette, name) for name in cls._fields))


def _styled(style: str, classes: str = "") -> str:
    return (f' class="{classes}"' if classes else "") + f' style="{style}"'


def body_styles(colors: BodyColors, typography: Typography) -> Styles:
    right_to_left = typography.direction == "rtl"
    # Without this, a Japanese heading may break anywhere, and leave one character on its last line.
    phrases = ";word-break:auto-phrase" if typography.script == "Jpan" else ""

    def heading(size: int, above: int, below: int, spacing: str = "") -> str:
        font = f"font-size:{size}px;line-height:{size + 8}px;font-weight:700"
        return _styled(f"margin:{above}px 0 {below}px;{font}{spacing}{phrases}")

    styles = {
        "p": _styled(f"margin:0 0 16px;{_KEEP_LINE_BREAKS}"),
        "h1": heading(26, 0, 16, typography.tightened(0.4)),
        "h2": heading(19, 28, 8),
        **dict.fromkeys(("h3", "h4", "h5", "h6"), heading(16, 24, 4)),
        "a": _styled(f"color:{colors.accent};text-decoration:underline", "link"),
        # The border stands in for padding, which Outlook ignores on a link.
        "button": _styled(
            f"display:inline-block;margin:8px 0;background:{colors.accent};border:solid {colors.accent};"
            f"border-width:12px 24px;border-radius:8px;color:{colors.button_text};font-weight:600;line-height:22px;"
            "text-align:center;text-decoration:none",
            "button",
        ),
        **dict.fromkeys(("ul", "ol"), _styled("margin:0 0 16px;padding:0 24px")),
        **dict.fromkeys(("li ul", "li ol"), _styled("margin:0;padding:0 24px")),
        "li p": _styled(f"margin:0 0 6px;{_KEEP_LINE_BREAKS}"),
        "blockquote": _styled(
            f"margin:24px 0 16px;padding:16px 20px 8px;border-radius:8px;background:{colors.tint};font-size:14px;"
            "line-height:22px",
            "tint",
        ),
        "blockquote p": _styled(f"margin:0 0 8px;{_KEEP_LINE_BREAKS}"),
        "hr": _styled(f"margin:28px 0;border:0;border-top:1px solid {colors.border}", "rule"),
        "img": _styled("max-width:100%;height:auto;border:0;vertical-align:middle"),
        "code": _styled(
            f"padding:2px 6px;border-radius:4px;background:{colors.tint};font-family:{_MONOSPACE};font-size:90%", "tint"
        ),
        "pre": _styled(
            f"margin:0 0 16px;padding:14px 16px;border-radius:8px;background:{colors.tint};font-family:{_MONOSPACE};"
            "font-size:14px;line-height:22px;white-space:pre-wrap;text-align:left",
            "tint",
        ),
        "table": ' width="100%" cellpadding="0" cellspacing="0"'
        # In Outlook, and in any client that drops the doctype, a table inherits neither font nor colour.
        + _styled(
            f"margin:8px 0 24px;border-collapse:collapse;font-family:{typography.font};font-size:15px;line-height:22px;"
            f"color:{colors.text};font-variant-numeric:tabular-nums"
        ),
    }
    rule = f"border-bottom:1px solid {colors.border}"
    for side, left, right in (("", 0, 12), ("left", 0, 12), ("center", 6, 6), ("right", 12, 0)):
        if right_to_left and side != "center":
            left, right = 12, 0
        align = f' align="{side}"' if side else ' align="right"' if right_to_left else ""
        styles[f"th {side}".strip()] = (align or ' align="left"') + _styled(
            f"padding:8px {right}px 8px {left}px;{rule};color:{colors.muted};font-size:13px;font-weight:600;"
            f"text-align:{side or typography.side}",
            "muted rule",
        )
        # The maximum width makes a very long word break, so that it does not squeeze the other columns.
        wrapping = "" if side == "right" else ";max-width:160px"
        styles[f"td {side}".strip()] = align + _styled(
            f"padding:10px {right}px 10px {left}px;{rule};vertical-align:top;{_KEEP_LINE_BREAKS}{wrapping}", "rule"
        )
    if right_to_left:
        # Outlook does not pass a cell's direction on to the blocks in it. Code reads from the left in any language.
        for name in styles.keys() - {"a", "button", "img", "hr"}:
            styles[name] = f' dir="{"ltr" if name in ("pre", "code") else "rtl"}"{styles[name]}'
    return styles


def footer_styles(colors: Palette, typography: Typography, direction: str) -> Styles:
    """`direction` is that of the footer's own words. If they are not translated, it may differ from the mail's."""
    link = _styled(f"color:{colors.muted};text-decoration:underline", "muted")
    look = f"margin:0 0 8px;font-size:13px;color:{colors.muted};text-align:{typography.side}"
    text = f' dir="{direction}"' + _styled(look, "muted")
    blocks = ("p", "li", "h1", "h2", "h3", "h4", "h5", "h6", "td", "th", "pre")
    return {**dict.fromkeys(blocks, text), "a": link, "button": link, "img": _styled("max-width:100%;border:0")}


def style_sheet(dark: Palette, typography: Typography) -> str:
    """Uses separate style elements, because Gmail drops a whole element that holds anything it does not support."""
    narrow = (
        ".edge{padding:24px 12px!important}.card{padding:28px 22px 12px!important}"
        ".side{padding-left:22px!important;padding-right:22px!important}"
    )
    dark_mode = (
        f".page{{background:{dark.background}!important}}"
        f".card{{background:{dark.card}!important;border-color:{dark.border}!important}}"
        f".card,.card table,.ink{{color:{dark.text}!important}}.muted{{color:{dark.muted}!important}}"
        f".link{{color:{dark.accent}!important}}.rule{{border-color:{dark.border}!important}}"
        f".tint{{background:{dark.tint}!important}}"
        f".button{{background:{dark.accent}!important;border-color:{dark.accent}!important;"
        f"color:{dark.button_text}!important}}"
        ".light{display:none!important}.dark{display:block!important}"
    )
    return (
        f"<style>@media (max-width:520px){{{narrow}}}</style>"
        "<style>:root{color-scheme:light dark}.card>h2:first-child{margin-top:0!important}"
        f"@media (prefers-color-scheme:dark){{{dark_mode}}}</style>"
        # Outlook for Windows may use Times when it does not know a list's first font.
        f"<!--[if mso]><style>td,th,p,a,span,h1,h2,h3{{font-family:{typography.outlook_font},sans-serif!important}}"
        "</style><![endif]-->"
    )
