"""`postroom templates`"""

from typing import Annotated

import typer
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.results import ResultStatus
from postroom_cli.caller import local_caller
from postroom_cli.operator import operate, transact
from postroom_cli.options import AsJson
from postroom_cli.output import print_fields, print_json, print_result, print_table, say
from postroom_core.admin import templates as operations
from postroom_core.templates import store
from postroom_core.templates.classification import Classes, loosening_note
from postroom_core.templates.definition import Version, VersionStatus
from postroom_core.templates.language.variables import walk

app = typer.Typer(
    help="Look at templates, and activate, retire, approve or test their versions. `postroom apply` writes them.",
    no_args_is_help=True,
)

Name = Annotated[str, typer.Argument(help="The template's name.")]
Number = Annotated[int, typer.Argument(help="The version's number.")]


def _versions(template: store.TemplateSummary, status: VersionStatus) -> str:
    def describe(version: store.VersionSummary) -> str:
        notes = [version.locale, "needs approval" if version.needs_approval else ""]
        return f"{version.number} ({', '.join(filter(None, notes))})" if any(notes) else str(version.number)

    return ", ".join(describe(version) for version in reversed(template.versions) if version.status is status)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List templates with their active versions and drafts."""
    templates = transact(store.list_templates)
    if as_json:
        print_json(templates)
        return
    print_table(
        ["name", "category", "brand", "owner", "active", "drafts"],
        [
            (
                one.name,
                one.category,
                one.brand,
                one.owner,
                _versions(one, VersionStatus.ACTIVE),
                _versions(one, VersionStatus.DRAFT),
            )
            for one in templates
        ],
        empty="No templates yet.",
    )


@app.command()
def show(
    name: Name,
    number: Annotated[int | None, typer.Argument(help="A version, to print its source.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a template and all its versions, or one version in full."""
    if number is not None:
        version = transact(lambda connection: store.get_version(connection, name, number))
        (print_json if as_json else _print_version)(version)
        return
    template = transact(lambda connection: store.get_template(connection, name))
    if as_json:
        print_json(template)
        return
    print_fields({field: value or None for field, value in template if field != "versions"})
    print()
    print_table(
        ["version", "status", "locale", "kind", "created", "by", "approved by"],
        [
            (v.number, v.status, v.content.locale, v.content.kind, v.created_at, v.created_by, v.phi_approved_by)
            for v in template.versions
        ],
    )


def _print_version(version: Version) -> None:
    content = version.content
    fields = {field: value for field, value in version if field != "content"}
    fields |= {"kind": content.kind, "locale": content.locale or None}
    print_fields(fields | {"subject": content.subject, "preheader": content.preheader})
    print()
    print_table(
        ["variable", "type", "required", "classification", "table"],
        [(path, one.type, one.required, one.classification, one.table) for path, one in walk(content.variables)],
        empty="No variables.",
    )
    for heading, source in (("body", content.body), ("text", content.text)):
        if source:
            print(f"\n{heading.upper()}")
            for line in source.expandtabs(4).splitlines():
                say(line)


def _loosening(name: str, number: int) -> str:
    async def read(connection: AsyncConnection) -> Classes:
        return await store.loosened_by(connection, await store.get_version(connection, name, number))

    return loosening_note(transact(read))


def _tell(version: Version, outcome: str, as_json: bool) -> None:
    if as_json:
        print_json(version)
    else:
        say(f"Version {version.number} of {version.template} {outcome}.")


@app.command()
def activate(name: Name, number: Number, as_json: AsJson = False) -> None:
    """Make a version the active one for its locale. With a retired version, this rolls back."""
    note = _loosening(name, number)
    version = operate(lambda runtime: operations.activate(runtime, local_caller(), name, number))
    _tell(version, f"is active{note}", as_json)


@app.command()
def retire(name: Name, number: Number, as_json: AsJson = False) -> None:
    """Retire a version. A template with no active version left refuses every send."""
    _tell(operate(lambda runtime: operations.retire(runtime, local_caller(), name, number)), "is retired", as_json)


@app.command()
def approve(
    name: Name,
    number: Number,
    by: Annotated[str | None, typer.Option(help="Who gave the approval, if not you.")] = None,
    as_json: AsJson = False,
) -> None:
    """Approve one version for its classified variables, or to loosen some. One that `apply` left waiting goes live."""
    note = _loosening(name, number)
    version = operate(lambda runtime: operations.approve(runtime, local_caller(), name, number, by))
    active = ", and is active" if version.status is VersionStatus.ACTIVE else ""
    _tell(version, f"is approved by {version.phi_approved_by}{active}{note}", as_json)


@app.command()
def test(
    name: Name, number: Number, to: Annotated[str, typer.Option(help="Who gets it.")], as_json: AsJson = False
) -> None:
    """Queue a mail of any version, a draft too, with its sample."""
    result = operate(lambda runtime: operations.send_test(runtime, local_caller(), name, number, to))
    print_result(result, as_json)
    raise typer.Exit(result.status is ResultStatus.SUPPRESSED)
