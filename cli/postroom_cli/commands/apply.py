from pathlib import Path
from typing import Annotated

import typer

from postroom_cli.configuration_file import read_configuration
from postroom_cli.operator import run_operation
from postroom_cli.options import AsJson
from postroom_cli.output import counted, print_json, say
from postroom_core.admin.apply import apply_configuration

app = typer.Typer()

_SIGNS = {"add": "+", "change": "~", "remove": "-", "warn": "warning:"}


@app.command()
def apply(
    file: Annotated[Path, typer.Argument(help="The YAML file.")],
    check: Annotated[bool, typer.Option("--check", help="Validate and show the difference; change nothing.")] = False,
    loosen: Annotated[bool, typer.Option("--loosen", help="Let tables and topics classify less than they do.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make the database match a configuration file, in one transaction, and print the difference."""
    changes = run_operation(apply_configuration, read_configuration(file), file.parent, check_only=check, loosen=loosen)
    if as_json:
        print_json(changes)
        return
    for change in changes:
        say(f"{_SIGNS[change.action]} {change.kind} {change.name}" + (f": {change.detail}" if change.detail else ""))
    if count := sum(change.action != "warn" for change in changes):
        say(f"Valid: {counted(count, 'change')} would be made." if check else f"Made {counted(count, 'change')}.")
    else:
        say("No changes.")
