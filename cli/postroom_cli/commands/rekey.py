import typer

from postroom.errors import PostroomError
from postroom_cli.operator import run_operation
from postroom_cli.options import AsJson
from postroom_cli.output import complain, print_json, say
from postroom_core.admin.rekey import RekeyCounts, rekey
from postroom_core.admin.sealing import list_uses

app = typer.Typer()


def _show(table: str, counts: RekeyCounts) -> None:
    if counts != RekeyCounts():
        problems = f", {counts.unreadable} unreadable" if counts.unreadable else ""
        complain(f"{table}: {counts.moved} moved{problems}")


@app.command("rekey")
def rekey_command(as_json: AsJson = False) -> None:
    """Encrypt all stored content again under the first key in POSTROOM_SECRET_KEYS. Services can keep running."""
    done = run_operation(rekey, _show)
    if as_json:
        print_json(done)
    if unreadable := done.total(lambda counts: counts.unreadable):
        raise PostroomError(
            f"stored values that cannot be read: {unreadable}; add their key to POSTROOM_SECRET_KEYS and run this again"
        )
    if done.total(lambda counts: counts.left):
        raise PostroomError(
            "content is still being written under an older key, so keep that key; check that every service has the "
            "new one first in POSTROOM_SECRET_KEYS, and run this again"
        )
    if not as_json:
        say(f"Moved {done.total(lambda counts: counts.moved)} values. All stored content is under the first key.")
        wait = f" after {done.dedup_seconds} s, the longest dedup window of a topic" if done.dedup_seconds else ""
        say(f"If every service has that key first, the others can be removed{wait}.")
        if outdated := sorted({use.producer for use in run_operation(list_uses) if use.needs_update}):
            say(f"These producers seal to an older key, which goes on working: {', '.join(outdated)}.")
            say("Whoever has the old key can read what they send, so give them what `postroom sealing-key` prints.")
