"""`postroom brands`"""

from dataclasses import asdict
from typing import Annotated

import typer

from postroom_cli.operator import transact
from postroom_cli.options import AsJson
from postroom_cli.output import print_fields, print_json, print_table
from postroom_core.templates.brand_store import get_brand, list_brands

app = typer.Typer(help="Look at brands. `postroom apply` writes them.", no_args_is_help=True)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List brands."""
    brands = transact(list_brands)
    if as_json:
        print_json(brands)
        return
    print_table(
        ["name", "label", "default", "accent", "postal address"],
        [(one.name, one.label, one.default, one.light_palette.accent, one.postal_address) for one in brands],
        empty="No brands yet.",
    )


@app.command()
def show(name: Annotated[str, typer.Argument(help="The brand's name.")], as_json: AsJson = False) -> None:
    """Show a brand, with the colours that it uses in each scheme."""
    brand = transact(lambda connection: get_brand(connection, name))
    if as_json:
        print_json(brand)
        return
    links = ", ".join(f"{link.label} ({link.url})" for link in brand.social_links)
    print_fields(brand.model_dump(exclude={"light", "dark"}) | {"social_links": links or None})
    print()
    light, dark = asdict(brand.light_palette), asdict(brand.dark_palette)
    print_table(["colour", "light", "dark"], [(role, light[role], dark[role]) for role in light])
