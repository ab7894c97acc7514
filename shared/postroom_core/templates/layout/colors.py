"""A brand's colours, and their contrast as WCAG 2 measures it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import floor
from typing import Annotated

from pydantic import BeforeValidator

from postroom_core.config.sections import ConfigModel

AA_RATIO = 4.5
_WHITE, _BLACK = "#ffffff", "#000000"
_CONTRAST_PAIRS = (
    ("text", "card"),
    ("text", "background"),
    ("muted", "card"),
    ("muted", "background"),
    ("accent", "card"),
    ("button_text", "accent"),
)


def _parse_color(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"#([0-9a-fA-F]{3}){1,2}", value.strip()):
        raise ValueError('must be a colour such as "#1d4ed8", in quotes, since YAML reads # as a comment')
    digits = value.strip()[1:].lower()
    return "#" + (digits if len(digits) == 6 else "".join(digit * 2 for digit in digits))


Color = Annotated[str | None, BeforeValidator(_parse_color)]


class Colors(ConfigModel):
    """The colours that a brand sets for the light or the dark scheme. Those left out get defaults."""

    background: Color = None
    card: Color = None
    text: Color = None
    muted: Color = None
    accent: Color = None
    button_text: Color = None


@dataclass(frozen=True, slots=True)
class Palette:
    background: str
    card: str
    text: str
    muted: str
    accent: str
    button_text: str

    @property
    def line(self) -> str:
        return _mix(self.card, self.text, 0.13)

    @property
    def tint(self) -> str:
        return _mix(self.card, self.text, 0.05)

    def problems(self) -> Iterator[str]:
        for front, back in _CONTRAST_PAIRS:
            ratio = contrast(getattr(self, front), getattr(self, back))
            if ratio < AA_RATIO:
                pair = f"{front} {getattr(self, front)} on {back} {getattr(self, back)}"
                # The ratio is rounded down, so that 4.499 is not shown as 4.50.
                yield f"{pair} has a contrast of {floor(ratio * 100) / 100:.2f}:1; WCAG AA needs {AA_RATIO}:1"


def _channels(color: str) -> bytes:
    return bytes.fromhex(color[1:])


def _mix(color: str, other: str, share: float) -> str:
    pairs = zip(_channels(color), _channels(other), strict=True)
    return "#" + bytes(round(a + (b - a) * share) for a, b in pairs).hex()


def _luminance(color: str) -> float:
    shares = (channel / 255 for channel in _channels(color))
    red, green, blue = (s / 12.92 if s <= 0.04045 else ((s + 0.055) / 1.055) ** 2.4 for s in shares)
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)


def contrast(one: str, other: str) -> float:
    darker, lighter = sorted((_luminance(one), _luminance(other)))
    return (lighter + 0.05) / (darker + 0.05)


def _readable_on(color: str) -> str:
    return max((_WHITE, _BLACK), key=lambda candidate: contrast(candidate, color))


def light_palette(given: Colors) -> Palette:
    accent = given.accent or "#1d4ed8"
    return Palette(
        background=given.background or "#f4f4f5",
        card=given.card or _WHITE,
        text=given.text or "#1f2328",
        muted=given.muted or "#5b616b",
        accent=accent,
        button_text=given.button_text or _readable_on(accent),
    )


def dark_palette(given: Colors, light: Palette) -> Palette:
    """The accent defaults to the light scheme's accent, lightened until it is easy to read on the dark card."""
    card = given.card or "#1c1e22"
    tints = (_mix(light.accent, _WHITE, step / 20) for step in range(20))
    accent = given.accent or next((tint for tint in tints if contrast(tint, card) >= 6.5), _WHITE)
    return Palette(
        background=given.background or "#111214",
        card=card,
        text=given.text or "#e8eaed",
        muted=given.muted or "#a2a8b2",
        accent=accent,
        button_text=given.button_text or _readable_on(accent),
    )
