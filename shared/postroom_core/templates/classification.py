"""Which values are classified. That belongs to a value's name, whichever version or template then shows it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from types import MappingProxyType

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, func, or_, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.templates.definition import VersionStatus
from postroom_core.templates.language.variables import Classification, Tables, Variable, walk
from postroom_schema.tables.templates import template_version

Classes = Mapping[str, Classification]
"""By dotted name, such as `patient.date_of_birth`. A classified record or list is so with all that it holds."""

NO_CLASSES: Classes = MappingProxyType({})
VARIABLES = TypeAdapter(list[Variable])

# Variables are stored without their defaults, so most versions have neither key and need not be read.
_MAY_CLASSIFY = text("(variables @? '$.**.classification' OR variables @? '$.**.table')")


def strictest(classes: Iterable[Classification | None]) -> Classification | None:
    found = set(classes)
    return next((one for one in (Classification.PHI, Classification.PII) if one in found), None)


def merge_classifications(*several: Classes) -> Classes:
    result: dict[str, Classification] = {}
    for classes in several:
        result |= {name: one for name, one in classes.items() if result.get(name) is not Classification.PHI}
    return result


def classes_of(variables: Sequence[Variable], tables: Tables) -> Classes:
    """With every field of a record's table, since a notification's payload also carries those that go undeclared."""
    own = {name: variable.classification for name, variable in walk(variables) if variable.classification}
    by_table = {
        f"{name}.{field}": classification
        for name, variable in walk(variables)
        for field, classification in tables.get(variable.table or "", {}).items()
    }
    return merge_classifications(own, by_table)


def not_covered(classes: Classes, by: Classes) -> Classes:
    """Those of `classes` that `by` leaves out, or lowers from `phi` to `pii`."""

    def covers(name: str, classification: Classification) -> bool:
        parts = name.split(".")
        found = strictest(by.get(".".join(parts[:length])) for length in range(1, len(parts) + 1))
        return found in (classification, Classification.PHI)

    return {name: classification for name, classification in classes.items() if not covers(name, classification)}


def classify(variables: Sequence[Variable], classes: Classes, prefix: str = "") -> list[Variable]:
    """The variables with `classes` added. A record without declared fields may show any, so it is classified whole."""
    result = []
    for variable in variables:
        name = prefix + variable.name
        inner = {key: one for key, one in classes.items() if key.startswith(f"{name}.")}
        found = (variable.classification, classes.get(name), *(() if variable.fields else inner.values()))
        update = {"classification": strictest(found), "fields": classify(variable.fields, inner, f"{name}.")}
        result.append(variable.model_copy(update=update))
    return result


def shows_classified(variables: Sequence[Variable], classes: Classes) -> bool:
    """Whether a version with these variables can show one of `classes`, or a variable that it classifies itself."""
    return any(variable.classification for _, variable in walk(classify(variables, classes)))


def describe_classifications(classes: Classes) -> str:
    return ", ".join(f"{name} ({classes[name]})" for name in sorted(classes))


def loosening_note(loosened: Classes) -> str:
    """To follow the description of a change."""
    return f"; loosens {describe_classifications(loosened)}" if loosened else ""


def loosening_refused(what: str, loosened: Classes) -> str:
    names = describe_classifications(loosened)
    return f"{what} would loosen the classification of {names}; an admin can do that with `apply --loosen`"


@dataclass(frozen=True, slots=True)
class TemplateClassification:
    """What a template classifies for all its versions: all that any of its active versions does.

    Retiring a version loosens nothing. It goes on counting until another version is activated.
    """

    by_version: Sequence[tuple[datetime, Classes]] = ()
    """Each with the time since which it has counted."""

    @property
    def classes(self) -> Classes:
        return merge_classifications(*(classes for _, classes in self.by_version))

    def loosened_by(self, classes: Classes, approved_at: datetime | None = None) -> Classes:
        """What a version with `classes` drops. Its approval answers for what was classified when it was given."""
        unseen = (own for since, own in self.by_version if approved_at is None or since > approved_at)
        return not_covered(merge_classifications(*unseen), classes)


UNCLASSIFIED = TemplateClassification()


async def load_classifications(
    connection: AsyncConnection, tables: Tables, *conditions: ColumnElement[bool]
) -> dict[str, TemplateClassification]:
    """By template. Those that classify nothing are left out."""
    version = template_version.c
    query = select(version.template, func.coalesce(version.activated_at, version.created_at), version.variables).where(
        or_(version.status == VersionStatus.ACTIVE, version.still_classifies), _MAY_CLASSIFY, *conditions
    )
    found: dict[str, list[tuple[datetime, Classes]]] = {}
    for name, since, variables in await connection.execute(query):
        if classes := classes_of(VARIABLES.validate_python(variables), tables):
            found.setdefault(name, []).append((since, classes))
    return {name: TemplateClassification(versions) for name, versions in found.items()}
