from typing import Annotated

import typer

from postroom_cli.operator import run_operation
from postroom_cli.options import AsJson
from postroom_cli.output import print_list
from postroom_core.admin import sealing
from postroom_core.intake.sealing_keys import KeyUse

app = typer.Typer()


def _state(use: KeyUse) -> str:
    return "current" if use.current else "needs the current key" if use.needs_update else "replaced"


@app.command()
def sealing_key(
    uses: Annotated[bool, typer.Option("--uses", help="List instead which producer has sealed to which key.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the public key that producers seal commands to, as a JWK. It needs only POSTROOM_SECRET_KEYS."""
    if uses:
        columns = {"producer": "producer", "kid": "kid", "last used": "last_used_at"}
        print_list(run_operation(sealing.list_uses), as_json, {**columns, "state": _state}, "No producer has sealed.")
    else:
        print(run_operation(sealing.get_public_key).model_dump_json())
