"""`postroom suppressions`"""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from postroom.errors import ConflictError, PostroomError
from postroom_cli.caller import local_caller
from postroom_cli.operator import operate, transact
from postroom_cli.options import AsJson, Before, Limit, LongLimit
from postroom_cli.output import complain, print_json, print_table, say
from postroom_core.admin import soft_bounces
from postroom_core.admin import suppressions as operations
from postroom_core.admin.suppression_files.import_history import SuppressionImport, find_imports
from postroom_core.admin.suppression_files.import_report import ImportReport, by_reason, explain
from postroom_core.admin.suppression_files.importer import ReasonNeededError
from postroom_core.inbound.misjudged_bounces import MisjudgedBounce
from postroom_core.runtime.resources import Runtime
from postroom_core.suppressions import store
from postroom_core.suppressions.blocklist import Blocklist
from postroom_core.suppressions.store import Suppression, SuppressionFilter
from postroom_core.suppressions.suppression import Scope, SuppressionError, SuppressionReason, read_expiry

app = typer.Typer(help="Addresses that must not be written to.", no_args_is_help=True)

PROGRESS_EVERY_ROWS = 50_000
MAX_ID = 2**63 - 1

AnyScope = Annotated[Scope | None, typer.Option(case_sensitive=False)]
AnyReason = Annotated[SuppressionReason | None, typer.Option(case_sensitive=False)]


@app.command("list")
def list_suppressions(
    address: Annotated[str | None, typer.Option(help="Exactly this one, also if the person was erased.")] = None,
    search: Annotated[str | None, typer.Option(help="Part of an address, such as @example.com.")] = None,
    scope: AnyScope = None,
    reason: AnyReason = None,
    before: Before = None,
    limit: LongLimit = 1000,
    as_json: AsJson = False,
) -> None:
    """List the suppressions in force, newest first."""
    wanted = SuppressionFilter(address=address, search=search, scope=scope, reason=reason)

    async def find(runtime: Runtime) -> list[Suppression]:
        async with runtime.database.autocommit() as connection:
            return await store.find_suppressions(connection, Blocklist(runtime), wanted, before=before, limit=limit + 1)

    found = operate(find)
    page = found[:limit]
    if as_json:
        print_json(page)
    else:
        headings = ["id", "address", "scope", "reason", "since", "until", "source", "note"]
        print_table(headings, map(_cells, page), "No suppressions.")
    if len(found) > limit:
        complain(f"There are more: add --before {page[-1].id}, or use `postroom suppressions export`.")


def _cells(one: Suppression) -> list[object]:
    reasons = "+".join([one.reason, *one.other_reasons])
    return [one.id, one.address or "(erased)", one.scope, reasons, one.created_at, one.expires_at, one.source, one.note]


@app.command()
def add(
    address: str,
    scope: Annotated[Scope, typer.Option(case_sensitive=False)] = Scope.ALL,
    reason: Annotated[SuppressionReason, typer.Option(case_sensitive=False)] = SuppressionReason.MANUAL,
    note: str | None = None,
    expires: Annotated[str | None, typer.Option(help="An ISO 8601 date or time; UTC unless it has an offset.")] = None,
) -> None:
    """Stop mail to an address."""
    expires_at = None if expires is None else read_expiry(expires)
    added = operate(
        lambda runtime: operations.add(
            runtime, local_caller(), address, source="cli", scope=scope, reason=reason, note=note, expires_at=expires_at
        )
    )
    say(f"Suppressed: {reason} for {scope}." if added else f"Already suppressed: {reason} for {scope}.")


@app.command()
def remove(
    address: str,
    scope: AnyScope = None,
    reason: AnyReason = None,
    lift_complaint: Annotated[bool, typer.Option("--lift-complaint", help="Also if they reported spam.")] = False,
) -> None:
    """Let mail go to an address again. Its own opt-outs go only if they are all that matches."""
    try:
        removal = operate(
            lambda runtime: operations.remove(
                runtime, local_caller(), address, scope=scope, reason=reason, lift_complaint=lift_complaint
            )
        )
    except ConflictError as error:
        raise PostroomError(f"{error} (--lift-complaint)") from None
    for label, suppressions in (("Lifted", removal.lifted), ("Still in force", removal.kept)):
        for one in suppressions:
            say(f"{label}: {one.reason} for {one.scope}.")


@app.command("soft-bounces")
def list_soft_bounces(as_json: AsJson = False) -> None:
    """List the hard bounces in force whose reply would now be called soft, oldest first."""

    async def find(runtime: Runtime) -> list[MisjudgedBounce]:
        return [one async for page in soft_bounces.find_all(runtime, local_caller()) for one in page]

    found = operate(find)
    if as_json:
        print_json(found)
        return
    rows = ([one.id, one.address, one.created_at, one.source, one.evidence] for one in found)
    print_table(["id", "address", "since", "source", "reply"], rows, "No hard bounce would now be called soft.")
    if found:
        complain("To lift them: postroom suppressions lift-soft-bounces --all")


@app.command()
def lift_soft_bounces(
    ids: Annotated[list[int] | None, typer.Argument(metavar="[ID]...", min=1, max=MAX_ID)] = None,
    every: Annotated[bool, typer.Option("--all", help="All that `soft-bounces` lists.")] = False,
) -> None:
    """Lift hard bounces that would now be called soft. Each is judged again first."""
    if bool(ids) == every:
        raise PostroomError("name them by id, or give --all; `postroom suppressions soft-bounces` lists them")
    chosen = sorted(set(ids)) if ids else None
    lifted = operate(lambda runtime: soft_bounces.lift(runtime, local_caller(), chosen))
    say(f"Lifted {lifted:,}. Mail that was held back goes out only if you resend it.")
    if chosen and lifted < len(chosen):
        raise PostroomError(f"left alone, as they are not among the soft bounces: {len(chosen) - lifted:,}")


def _show_progress(stage: str, rows: int) -> None:
    if rows % PROGRESS_EVERY_ROWS == 0:
        complain(f"{rows:,} rows {stage}")


@app.command("import")
def import_file(
    file: Annotated[Path, typer.Argument(help="A CSV file, or - for standard input.")],
    scope: Annotated[Scope, typer.Option(case_sensitive=False, help="For lines that name none.")] = Scope.ALL,
    reason: Annotated[
        SuppressionReason | None, typer.Option(case_sensitive=False, help="Required for lines that name none.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a whole CSV file, then add its suppressions. Bad lines are listed by number, and the rest is imported."""
    name = None if file == Path("-") else file.name

    async def load(runtime: Runtime) -> ImportReport:
        with nullcontext(sys.stdin.buffer) if name is None else file.open("rb") as source:
            return await operations.import_csv(
                runtime, local_caller(), source, name=name, scope=scope, reason=reason, progress=_show_progress
            )

    try:
        report = operate(load)
    except SuppressionError as error:
        option = " (--reason)" if isinstance(error, ReasonNeededError) else ""
        raise PostroomError(f"nothing was imported: {error}{option}") from None
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    raise typer.Exit(bool(report.bad))


def _print_report(report: ImportReport) -> None:
    for count, listed, kind in (
        (report.bad, report.bad_lines, "bad lines"),
        (report.later_choices, report.later_choice_lines, "later choices"),
    ):
        for one in listed:
            complain(f"line {one.line}: {one.problem}")
        if unlisted := count - len(listed):
            complain(f"and {unlisted:,} more {kind}")
    say(f"Added {report.added:,}; unchanged {report.unchanged:,}; bad lines {report.bad:,}.")
    for sentence in explain(report):
        say(sentence)
    say(f"To undo it: postroom suppressions undo-import {report.id}")


@app.command("imports")
def list_imports(before: Before = None, limit: Limit = 50, as_json: AsJson = False) -> None:
    """List the imports, newest first."""
    found = transact(lambda connection: find_imports(connection, before=before, limit=limit))
    if as_json:
        print_json(found)
    else:
        headings = ["id", "when", "by", "file", "status", "added", "unchanged", "left out", "bad"]
        print_table(headings, map(_import_cells, found), "No imports.")


def _import_cells(one: SuppressionImport) -> list[object]:
    counts = one.counts
    numbers = [by_reason(counts.added_by_reason) or 0, counts.unchanged, counts.left_out, counts.bad]
    return [one.id, one.created_at, one.actor, one.file_name, one.status, *numbers]


@app.command()
def undo_import(id: Annotated[int, typer.Argument(min=1, max=MAX_ID)]) -> None:
    """Put back what was there before an import. What has happened since is left alone."""
    undone = operate(lambda runtime: operations.undo_import(runtime, local_caller(), id))
    say(f"Removed {undone.removed:,}; kept {undone.kept:,} that another source also asks for.")


@app.command()
def export(file: Annotated[Path, typer.Argument(help="Where to write; - is standard output.")] = Path("-")) -> None:
    """Write the suppressions in force as CSV."""

    async def write(runtime: Runtime) -> None:
        pages = await operations.export_csv(runtime, local_caller())
        # Read before the file is opened, so that a database that is away does not cost the previous export.
        first = await anext(pages)
        with nullcontext(sys.stdout.buffer) if file == Path("-") else file.open("wb") as target:
            target.write(first.encode())
            async for page in pages:
                target.write(page.encode())

    operate(write)
