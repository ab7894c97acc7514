"""The record of a mail's variables that is stored with it, in which no classified value can be read."""

import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from postroom_core.runtime.keyring import Subkeys
from postroom_core.templates.language.variables import Classification, Tables, Variable

HASH_PURPOSE = "variable snapshot"
# A shorter value is one of so few that equal hashes alone would give it away.
MIN_HASHED_LENGTH = 8


class VariableRecorder:
    def __init__(self, keys: Subkeys, tables: Tables) -> None:
        self._keys = keys
        self._tables = tables

    def take(self, variables: Sequence[Variable], given: Mapping[str, Any], table: str | None = None) -> dict[str, Any]:
        by_table = self._tables.get(table or "", {})
        snapshot = {}
        for variable in variables:
            if (value := given.get(variable.name)) is not None:
                classification = variable.classification or by_table.get(variable.name)
                snapshot[variable.name] = (
                    self._hide(value, classification) if classification else self._keep(variable, value)
                )
        return snapshot

    def _keep(self, variable: Variable, value: Any) -> Any:
        if isinstance(value, list):
            return [self._keep(variable, entry) for entry in value]
        if not isinstance(value, dict):
            return str(value) if isinstance(value, Decimal) else value
        if variable.fields:
            return self.take(variable.fields, value, variable.table)
        by_table = self._tables.get(variable.table or "", {})
        return {
            key: self._hide(entry, by_table[key]) if key in by_table else self._keep(variable, entry)
            for key, entry in value.items()
        }

    def _hide(self, value: object, classification: Classification) -> str:
        text = value if isinstance(value, str) else json.dumps(value, default=str, sort_keys=True)
        if len(text) < MIN_HASHED_LENGTH:
            return f"[{classification}]"
        return f"[{classification}:{self._keys.digest(text.encode()).hex()[:32]}]"
