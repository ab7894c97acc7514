"""`postroom preview`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from postroom.errors import PostroomError
from postroom.results import Refusal
from postroom_cli.configuration_file import read_configuration
from postroom_cli.options import AsJson
from postroom_cli.output import print_json, print_table, say
from postroom_cli.previews import Choices, write_previews
from postroom_core.intake.decoder import decode_body
from postroom_core.templates.language.locales import LOCALE_RULE, read_locale

app = typer.Typer()


def _variables(typed: str) -> dict[str, Any]:
    """Read as a command's would be."""
    try:
        body = decode_body(typed.encode(errors="surrogateescape"))
    except Refusal:
        body = None
    if body is None or body.is_array or not typed.lstrip().startswith("{"):
        raise PostroomError("""--variables must be a JSON object, such as '{"name": "Pat"}'""")
    (variables,) = body.commands
    if variables.flaws:
        raise PostroomError("\n".join(f"--variables: {flaw.field or 'it'} {flaw.message}" for flaw in variables.flaws))
    return variables.fields


@app.command()
def preview(
    file: Annotated[Path, typer.Argument(help="The configuration file.")],
    names: Annotated[list[str] | None, typer.Argument(help="Templates to render; all, when left out.")] = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write to.")] = Path("preview"),
    locale: Annotated[str, typer.Option(help="The reader's; every translation, when left out.")] = "",
    brand: Annotated[str | None, typer.Option(help="In place of the template's own.")] = None,
    variables: Annotated[str | None, typer.Option(help="A JSON object, in place of the sample.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a file's templates and write each as HTML, text and .eml. Needs no server."""
    try:
        locale = locale and read_locale(locale)
    except ValueError:
        raise PostroomError(f"--locale {LOCALE_RULE}") from None
    choices = Choices(names or (), locale, brand, None if variables is None else _variables(variables))
    configuration = read_configuration(file)
    try:
        previews = write_previews(configuration, file.parent, choices, out)
    except OSError as error:
        raise PostroomError(f"cannot write to {out}: {error.strerror}") from None
    if as_json:
        print_json(previews)
        return
    print_table(["file", "subject"], [(one.html, one.subject) for one in previews])
    say("Each has a .txt and an .eml beside it.")
