"""A brand as the editor's fields, and back."""

from collections.abc import Mapping

from postroom.errors import PostroomError
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.layout.colors import Colors

SCHEMES = ("light", "dark")
COLORS = tuple(Colors.model_fields)
_PLAIN = tuple(name for name in Brand.model_fields if name not in (*SCHEMES, "social_links"))
FIELDS = (*_PLAIN, "social_links", *(f"{scheme}.{color}" for scheme in SCHEMES for color in COLORS))


def as_typed(brand: Brand) -> dict[str, str]:
    typed = {name: getattr(brand, name) for name in _PLAIN}
    typed |= {f"{scheme}.{color}": value for scheme in SCHEMES for color, value in getattr(brand, scheme)}
    typed["social_links"] = "\n".join(f"{link.label} {link.url}" for link in brand.social_links)
    return {name: str(value or "") for name, value in typed.items()}


def read_brand(typed: Mapping[str, str]) -> Brand:
    given: dict[str, object] = {name: value for name in _PLAIN if (value := typed[name].strip())}
    for scheme in SCHEMES:
        written = {color: typed[f"{scheme}.{color}"].strip() for color in COLORS}
        # Design tools copy a colour without its #.
        given[scheme] = {color: "#" + value.removeprefix("#") for color, value in written.items() if value}
    given["social_links"] = [_social_link(line) for line in typed["social_links"].splitlines() if line.strip()]
    return Brand.model_validate(given)


def _social_link(line: str) -> dict[str, str]:
    *label, url = line.rsplit(maxsplit=1)
    if not label:
        raise PostroomError("social_links: each line is a label and then a link, as in Blog https://example.com/blog")
    return {"label": label[0].strip(), "url": url}
