"""Makes a received mail's HTML safe to put into another page. The result runs nothing and loads nothing remote."""

import re

import nh3

from postroom_core.mime.decoding import Decoder
from postroom_core.mime.html_tidy import ATTRIBUTES, ELEMENTS
from postroom_core.mime.html_tokenizer import attributes, tokenize, unescape_url

MAX_DATA_IMAGE_LENGTH = 256 * 1024

# Even padding or a large font can paint over the text around an element, so the whole mail is clipped to its own box.
_FRAME = '<div style="overflow:auto;contain:paint">{}</div>'
# nh3 takes quadratic time to write one long text that is full of `&` or non-breaking spaces. Comments, which it
# removes, break the text into pieces. No piece ends inside a character reference.
_TEXT_BREAK = "<!---->"
_TEXT_PIECE = re.compile(r".{1,4096}+[#\w]{0,40}+;?", re.DOTALL)
# Without its two slashes, `https:path` is relative to the page that shows the mail.
_LINK = re.compile(r"https?://|mailto:|tel:", re.IGNORECASE | re.ASCII)
_IMAGE = re.compile(
    r"cid:\S{1,1000}+|data:image/(?:png|jpe?g|gif|webp);base64,[a-z0-9+/=\s]++", re.IGNORECASE | re.ASCII
)
_PROPERTY = re.compile(
    r"background(?:-color)?|border(?:-(?:top|right|bottom|left))?(?:-(?:color|style|width))?"
    r"|border-(?:collapse|radius|spacing)|color|direction|display|font(?:-(?:family|size|style|variant|weight))?"
    r"|(?:max-|min-)?(?:height|width)|(?:margin|padding)(?:-(?:top|right|bottom|left))?|letter-spacing|line-height"
    r"|list-style-type|overflow-wrap|text-(?:align|decoration|indent|transform)|vertical-align|white-space|word-break"
)
# A value holds words, numbers that are not negative, colours and quoted font names. Without escapes and without any
# other function, there is no way to spell a URL.
_VALUE = re.compile(r"""(?:(?:rgb|hsl)a?\([0-9\s.,%/]*+\)|\w[\w-]*+|-[a-z]|[\s#%.,/]|"[\w .-]*+"|'[\w .-]*+')++""")


def sanitise(tidy_html: str, decoder: Decoder) -> str:
    """Any HTML comes out safe, but only the result of `tidy` is sure to take linear time."""
    return _FRAME.format(_CLEANER.clean(_prepared(tidy_html, decoder)).strip())


def _prepared(html: str, decoder: Decoder) -> str:
    pieces = []
    for token in tokenize(html):
        if token.kind == "text":
            pieces += [piece + _TEXT_BREAK for piece in _TEXT_PIECE.findall(token.source)]
        elif token.name == "img" and not _is_embedded(unescape_url((found := attributes(token)).get("src", ""))):
            # The alt text takes its place, because a browser would show a broken image.
            decoder.note("images_removed", "the HTML", "has remote, large or unsafe images, which are left out")
            pieces.append(found.get("alt", "") + _TEXT_BREAK)
        else:
            pieces.append(token.source)
    return "".join(pieces)


def _is_embedded(source: str) -> bool:
    return len(source) <= MAX_DATA_IMAGE_LENGTH and bool(_IMAGE.fullmatch(source.strip()))


def _safe_attribute(element: str, name: str, value: str) -> str | None:
    if name == "href":
        return value.strip() if _LINK.match(value.strip()) else None
    if name == "src":
        return value.strip() if _is_embedded(value) else None
    return _safe_style(value) if name == "style" else value


def _safe_style(style: str) -> str | None:
    kept = []
    for declaration in style.split(";"):
        name, _, value = declaration.partition(":")
        name, value = name.strip().lower(), value.partition("!")[0].strip()
        if value and _PROPERTY.fullmatch(name) and _VALUE.fullmatch(value.lower()):
            kept.append(f"{name}:{value}")
    return ";".join(kept) or None


_CLEANER = nh3.Cleaner(
    tags=set(ELEMENTS),
    attributes=ATTRIBUTES,
    attribute_filter=_safe_attribute,
    url_schemes={"http", "https", "mailto", "tel", "cid", "data"},
    link_rel="noopener noreferrer",
)
