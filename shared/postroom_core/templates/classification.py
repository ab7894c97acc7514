"""Works out which values are classified as PII or PHI, and masks them.

A classification belongs to a value's name, so it applies in every version or template that shows the value. A change
"loosens" a classification if it drops it, or lowers it from `phi` to `pii`.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from types import MappingProxyType
from typing import Any

from postroom_core.runtime.keyring import KeyRing
from postroom_core.templates.language.variables import Classification, Tables, Variable, walk

Classes = Mapping[str, Classification]
"""Classifications by dotted name, such as `patient.date_of_birth`. That of a record or list covers all its content."""

NO_CLASSES: Classes = MappingProxyType({})
# A shorter value has so few possibilities that comparing hashes would reveal it.
MIN_HASHED_LENGTH = 8
_HASH_PURPOSE = "variable snapshot"


def strictest(classes: Iterable[Classification | None]) -> Classification | None:
    found = set(classes)
    return next((one for one in (Classification.PHI, Classification.PII) if one in found), None)


def merge_classifications(*several: Classes) -> Classes:
    result: dict[str, Classification] = {}
    for classes in several:
        result |= {name: one for name, one in classes.items() if result.get(name) is not Classification.PHI}
    return result


def classes_of(variables: Sequence[Variable], tables: Tables) -> Classes:
    """Includes every field of a record's table, because a notification's payload also carries undeclared fields."""
    own = {name: variable.classification for name, variable in walk(variables) if variable.classification}
    by_table = {
        f"{name}.{field}": classification
        for name, variable in walk(variables)
        for field, classification in tables.get(variable.table or "", {}).items()
    }
    return merge_classifications(own, by_table)


def classified_names(variables: Sequence[Variable], tables: Tables) -> list[str]:
    """Unlike `classes_of`, this includes a table's field only if the record declares it, or declares no fields."""
    names = []
    for name, variable in walk(variables):
        if variable.classification:
            names.append(name)
        declared = {field.name for field in variable.fields}
        names += [
            f"{name}.{field}" for field in tables.get(variable.table or "", ()) if field in declared or not declared
        ]
    return list(dict.fromkeys(names))


def not_covered(classes: Classes, by: Classes) -> Classes:
    """Returns those of `classes` that `by` leaves out, or lowers from `phi` to `pii`."""

    def covers(name: str, classification: Classification) -> bool:
        parts = name.split(".")
        found = strictest(by.get(".".join(parts[:length])) for length in range(1, len(parts) + 1))
        return found in (classification, Classification.PHI)

    return {name: classification for name, classification in classes.items() if not covers(name, classification)}


def classify(variables: Sequence[Variable], classes: Classes, prefix: str = "") -> list[Variable]:
    """Adds `classes` to the variables. A record without declared fields can show any, so all of it is classified."""
    result = []
    for variable in variables:
        name = prefix + variable.name
        inner = {key: one for key, one in classes.items() if key.startswith(f"{name}.")}
        found = (variable.classification, classes.get(name), *(() if variable.fields else inner.values()))
        update = {"classification": strictest(found), "fields": classify(variable.fields, inner, f"{name}.")}
        result.append(variable.model_copy(update=update))
    return result


def shows_classified(variables: Sequence[Variable], classes: Classes) -> bool:
    """Returns whether these variables include one of `classes`, or one that is declared as classified."""
    return any(variable.classification for _, variable in walk(classify(variables, classes)))


def describe_classifications(classes: Classes) -> str:
    return ", ".join(f"{name} ({classes[name]})" for name in sorted(classes))


def loosening_note(loosened: Classes) -> str:
    """Returns the text to append to the detail of a `Change`."""
    return f"; loosens {describe_classifications(loosened)}" if loosened else ""


def loosening_refused(what: str, loosened: Classes) -> str:
    names = describe_classifications(loosened)
    return f"{what} would loosen the classification of {names}; an admin can do that with `apply --loosen`"


@dataclass(frozen=True, slots=True)
class TemplateClassification:
    """A value is classified in every version of a template if any of its active versions classifies it.

    Retiring a version loosens nothing, because its classes still apply until another version is activated.
    """

    by_version: Sequence[tuple[datetime, Classes]] = ()
    """The classes of each such version, with the time since which they have applied."""

    @property
    def classes(self) -> Classes:
        return merge_classifications(*(classes for _, classes in self.by_version))

    def loosened_by(self, classes: Classes, approved_at: datetime | None = None) -> Classes:
        """Returns what a version with `classes` would loosen, ignoring classes that applied when it was approved."""
        newer = (stored for since, stored in self.by_version if approved_at is None or since > approved_at)
        return not_covered(merge_classifications(*newer), classes)


UNCLASSIFIED = TemplateClassification()


class VariableMasker:
    """Copies a mail's variables for storage, replacing each classified value with its class and a keyed hash."""

    def __init__(self, keyring: KeyRing, tables: Tables) -> None:
        self._keys = keyring.subkeys(_HASH_PURPOSE)
        self._tables = tables

    def mask(self, variables: Sequence[Variable], given: Mapping[str, Any], table: str | None = None) -> dict[str, Any]:
        by_table = self._tables.get(table or "", {})
        masked = {}
        for variable in variables:
            if (value := given.get(variable.name)) is not None:
                classification = variable.classification or by_table.get(variable.name)
                copy = self._hash(value, classification) if classification else self._copy(variable, value)
                masked[variable.name] = copy
        return masked

    def _copy(self, variable: Variable, value: Any) -> Any:
        if isinstance(value, list):
            return [self._copy(variable, entry) for entry in value]
        if not isinstance(value, dict):
            return str(value) if isinstance(value, Decimal) else value
        if variable.fields:
            return self.mask(variable.fields, value, variable.table)
        by_table = self._tables.get(variable.table or "", {})
        return {
            key: self._hash(entry, by_table[key]) if key in by_table else self._copy(variable, entry)
            for key, entry in value.items()
        }

    def _hash(self, value: object, classification: Classification) -> str:
        text = value if isinstance(value, str) else json.dumps(value, default=str, sort_keys=True)
        if len(text) < MIN_HASHED_LENGTH:
            return f"[{classification}]"
        return f"[{classification}:{self._keys.digest(text.encode()).hex()[:32]}]"
