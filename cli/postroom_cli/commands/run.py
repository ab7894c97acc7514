from typing import Annotated

import typer
import uvloop

from postroom_cli.roles import ROLES, choose_roles, run_roles

app = typer.Typer()


@app.command()
def run(roles: Annotated[list[str], typer.Argument(metavar="ROLE...", help=f"{', '.join(ROLES)}, or all.")]) -> None:
    """Run services until SIGTERM, then drain. `all` is every role but smtp and forwarder, in one process."""
    raise typer.Exit(uvloop.run(run_roles(choose_roles(roles))))
