"""The `postroom` command. Each module in `commands` is one subcommand, imported only when it is run."""

import atexit
import gc
import pkgutil
import sys
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from postroom.errors import PostroomError
from postroom_cli import commands
from postroom_cli.output import complain


class _Subcommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.list_commands(ctx):
            return None
        subcommand: typer.Typer = import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}").app
        subcommand._add_completion = False
        command = typer.main.get_command(subcommand)
        command.name = cmd_name
        command.no_args_is_help = isinstance(command, TyperGroup) and not command.invoke_without_command
        return command


# Typer's own tracebacks can print local variables, which hold mail and secrets.
app = typer.Typer(cls=_Subcommands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("postroom"))
        raise typer.Exit


@app.callback()
def _postroom(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """One durable, private email and notification service. Start with `postroom dev`."""


def main() -> None:
    # Collecting every imported object at exit would take a third of a short command's time.
    atexit.register(gc.freeze)
    try:
        app(prog_name="postroom")
    except PostroomError as error:
        for line in str(error).splitlines():
            complain(f"postroom: {line}")
        sys.exit(1)
