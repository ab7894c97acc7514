"""Turns rows into arrays of commands. Each gets a key of its own, so it does not matter which array it is in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import RootModel

from postroom.commands import MAX_BODY_BYTES
from postroom.results import Reason, Refusal
from postroom.wire.encoding import encode, in_arrays
from postroom_core.intake.decoder import Body, DecodedCommand, decode_body
from postroom_enqueue.forwarder.table import BYTES_PER_CLAIM, Refused, Row

_Fields = RootModel[dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Entry:
    row: Row
    decoded: DecodedCommand
    position: int | None
    """In the row's array, if it is one."""

    @property
    def fallback_key(self) -> str:
        return self.row.fallback_key if self.position is None else f"{self.row.fallback_key}:{self.position}"

    def json(self) -> bytes:
        if "idempotency_key" in self.decoded.fields:
            return self.decoded.json
        return encode(_Fields(self.decoded.fields | {"idempotency_key": self.fallback_key})).json

    def refused(self, reasons: Sequence[Reason]) -> Refused:
        return Refused(
            self.row,
            reasons,
            None if self.position is None else (self.fallback_key, self.decoded.json.decode(errors="replace")),
        )


Batch = list[tuple[Entry, bytes]]


def prepare(rows: Sequence[Row]) -> tuple[list[Batch], list[Refused]]:
    """What cannot be read is refused here, by intake's own decoder: in an array it could spoil its neighbours."""
    entries, refusals = [], []
    for row in rows:
        try:
            body = _decode(row)
        except Refusal as refusal:
            refusals.append(Refused(row, refusal.reasons))
            continue
        for position, decoded in enumerate(body.commands):
            entry = Entry(row, decoded, position if body.is_array else None)
            if decoded.flaws:
                refusals.append(entry.refused(decoded.flaws))
            else:
                entries.append((entry, entry.json()))
            decoded.forget()
    return list(in_arrays(entries, BYTES_PER_CLAIM)), refusals


def _decode(row: Row) -> Body:
    if row.command is None:
        raise Refusal.because("too_large", None, f"a row may hold at most {MAX_BODY_BYTES:,} bytes")
    return decode_body(row.command.encode())
