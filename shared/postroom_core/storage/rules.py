"""The rules that a table's declaration is made of. Those that keep rows for a period are in `retention`."""

from collections.abc import Sequence
from typing import NamedTuple

from postroom_core.runtime.keyring import EncryptedColumn
from postroom_core.storage.retention import ForPeriod


class Unencrypted(NamedTuple):
    """These binary columns need no encryption, because they hold only hashes or random bytes."""

    columns: Sequence[str]


class KeyCheck(NamedTuple):
    """The key check samples this column. `order_by` is a delivery's id, unless all rows count as one `fixed_id`."""

    encrypted: EncryptedColumn
    order_by: str
    fixed_id: int | None = None


class WithParent(NamedTuple):
    """A cascading foreign key deletes a row together with its row in this table."""

    table: str


class Until(NamedTuple):
    """Retention leaves the rows alone. The code that writes them deletes them at this event."""

    event: str


class Forever(NamedTuple):
    reason: str


class SpecialJob(NamedTuple):
    """The dispatcher has a retention job of this name, written for this table."""

    job: str


class NoPersonalData:
    """The table holds nothing about recipients, or only hashes and counts."""


class DeletedByAddress(NamedTuple):
    """A row is deleted if `column` is the person's address key, or an array that holds it."""

    column: str
    counted_as: str | None = None
    """The field of the erasure's report that counts these rows."""


class DeletedByUser(NamedTuple):
    """A row is deleted if `column` is the person's user id. If the row has a delivery, that is deleted too."""

    column: str = "user_id"


class Blanked(NamedTuple):
    """The address becomes `[erased]` in these unencrypted columns."""

    columns: Sequence[str] = ()
    keys: Sequence[str] = ()
    """These hold producers' keys, where the address may be joined to other words, as in `welcome-ADDRESS-2`."""
    once_finished: Sequence[str] = ()
    """The row's delivery needs these, so they stay until it has finished. The operator is told to erase again."""


class BlankedInside(NamedTuple):
    """The address becomes `[erased]` inside this encrypted column, whose values are JSON objects that never change."""

    encrypted: EncryptedColumn
    counted_as: str | None = None


class Reported:
    """The operator is told if the table holds the address. It is configuration, which only its owner can change."""


class SpecialEraser(NamedTuple):
    """The step of this name in `postroom_core.admin.erasure` does the work."""

    step: str


ColumnRule = EncryptedColumn | Unencrypted | KeyCheck
RetentionRule = ForPeriod | WithParent | Until | Forever | SpecialJob
ErasureRule = (
    NoPersonalData | WithParent | DeletedByAddress | DeletedByUser | Blanked | BlankedInside | Reported | SpecialEraser
)
