"""`postroom rekey`."""

import typer

from postroom.errors import PostroomError
from postroom_cli.caller import local_caller
from postroom_cli.operator import operate
from postroom_cli.options import AsJson
from postroom_cli.output import complain, print_json, say
from postroom_core.admin import rekey as rekeying
from postroom_core.admin.rekey import RekeyCounts

app = typer.Typer()


def _show(table: str, tally: RekeyCounts) -> None:
    if tally != RekeyCounts():
        problems = f", {tally.unreadable} unreadable" if tally.unreadable else ""
        complain(f"{table}: {tally.moved} moved{problems}")


@app.command()
def rekey(as_json: AsJson = False) -> None:
    """Encrypt all stored content again under the first key in POSTROOM_SECRET_KEYS. Services can keep running."""
    done = operate(lambda runtime: rekeying.rekey(runtime, local_caller().actor, _show))
    if as_json:
        print_json(done)
    if unreadable := done.total(lambda tally: tally.unreadable):
        raise PostroomError(
            f"stored values that cannot be read: {unreadable}; add their key to POSTROOM_SECRET_KEYS and run this again"
        )
    if done.total(lambda tally: tally.left):
        raise PostroomError(
            "content under an older key keeps turning up, so keep that key; see that every service has the new one "
            "first in POSTROOM_SECRET_KEYS, and run this again"
        )
    if not as_json:
        say(f"Moved {done.total(lambda tally: tally.moved)} values. All stored content is under the first key.")
        wait = f" after {done.dedup_seconds} s, the longest dedup window of a topic" if done.dedup_seconds else ""
        say(f"If every service has that key first, the others can be removed{wait}.")
