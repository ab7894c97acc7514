"""`postroom doctor`"""

import typer

from postroom_cli.diagnosis import diagnose
from postroom_cli.operator import operate
from postroom_cli.options import AsJson
from postroom_cli.output import print_json, print_table

app = typer.Typer()


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Check the settings, the servers and the providers, as seen from here. Exits 1 if anything fails."""
    findings = operate(diagnose)
    if as_json:
        print_json(findings)
    else:
        print_table(["result", "check", "detail"], [(one.result, one.check, one.detail) for one in findings])
    raise typer.Exit(any(one.result == "fail" for one in findings))
