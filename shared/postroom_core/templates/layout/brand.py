"""A brand: the logo, colours and footer of a sender's mail."""

from typing import Annotated

from pydantic import AfterValidator, Field

from postroom_core.config.sections import ConfigModel, Slug
from postroom_core.templates.language.field_types import Label, Link, Storable, WebAddress
from postroom_core.templates.layout.colors import Colors, Palette, dark_palette, light_palette
from postroom_core.templates.layout.markdown import checked_markdown


class SocialLink(ConfigModel):
    label: Label
    url: Link


class Brand(ConfigModel):
    name: Slug
    label: Label | None = None
    default: bool = False
    site_url: WebAddress | None = None
    logo_url: WebAddress | None = None
    dark_logo_url: WebAddress | None = None
    logo_alt: Label | None = Field(None, description="Defaults to the label.")
    logo_width: Annotated[int, Field(ge=16, le=520)] = 140
    light: Colors = Colors()
    dark: Colors = Colors()
    footer: Annotated[str, Field(max_length=5000), Storable, AfterValidator(checked_markdown)] | None = Field(
        None, description="Written in Markdown."
    )
    postal_address: Annotated[str, Field(max_length=500, pattern=r"\S"), Storable] | None = None
    social_links: list[SocialLink] = Field([], max_length=12)

    @property
    def light_palette(self) -> Palette:
        return light_palette(self.light)

    @property
    def dark_palette(self) -> Palette:
        return dark_palette(self.dark, self.light_palette)

    def problems(self) -> list[str]:
        problems = [f"in the light scheme, {problem}" for problem in self.light_palette.problems()]
        problems += [f"in the dark scheme, {problem}" for problem in self.dark_palette.problems()]
        if self.dark_logo_url and not self.logo_url:
            problems.append("dark_logo_url needs a logo_url, which clients without a dark mode show")
        if self.logo_url and not (self.logo_alt or self.label):
            problems.append("a logo needs logo_alt or a label, for readers who do not see images")
        return [f"brand {self.name}: {problem}" for problem in problems]


PLAIN_BRAND = Brand(name="plain")
"""Mail gets this brand when it names none and no brand is the default."""
