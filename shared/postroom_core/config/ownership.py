"""Records which file applied each entry, so that a file changes and retires only its own.

There is a listing for every file that lists an entry. The oldest is the owner's, and the others let an entry pass to
another file without being retired in between.
"""

import hashlib
import json
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field, replace

from pydantic import BaseModel
from sqlalchemy import ColumnElement, bindparam, delete, select, tuple_, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.config.sections import Change
from postroom_schema.tables.configuration import configuration_listing

Names = Mapping[str, AbstractSet[str]]
"""The names of entries, by their section."""
Applied = Mapping[str, list[str | None]]
"""The fingerprints that each part of an entry may have without having been changed elsewhere. None means absent.

The first is what the file asked for. A second is what stays in use while the first waits for approval.
"""

_listings = configuration_listing.c


def fingerprint(entry: BaseModel | None) -> str | None:
    """Defaults are left out, so that a new key does not change the fingerprints that are stored."""
    if entry is None:
        return None
    fields = entry.model_dump(mode="json", exclude_defaults=True)
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _has_no_id(file: str) -> bool:
    return "/" in file


@dataclass(frozen=True, slots=True)
class FileIdentity:
    id: str | None
    place: str
    """The machine and the path, as in `ci-7:/build/postroom.yaml`. An id never has a slash, and a place always does."""

    @property
    def key(self) -> str:
        return self.id or self.place

    def may_have_been(self, other: str) -> bool:
        """Whether `other` is a file without an id that has this file's name."""
        return other != self.key and _has_no_id(other) and posixpath.basename(other) == posixpath.basename(self.place)


@dataclass(frozen=True, slots=True)
class Listing:
    file: str
    section: str
    name: str
    applied: Applied


async def load_listings(connection: AsyncConnection, *conditions: ColumnElement[bool]) -> list[Listing]:
    """Returns the oldest first."""
    query = select(_listings.file, _listings.section, _listings.name, _listings.applied).where(*conditions)
    return [Listing(*row) for row in await connection.execute(query.order_by(_listings.id))]


async def listings_on(connection: AsyncConnection, section: str, name: str) -> list[Listing]:
    return await load_listings(connection, _listings.section == section, _listings.name == name)


async def save_listings(connection: AsyncConnection, listings: Iterable[Listing]) -> None:
    rows = [{"file": one.file, "section": one.section, "name": one.name, "applied": one.applied} for one in listings]
    if rows:
        statement = insert(configuration_listing)
        upsert = statement.on_conflict_do_update(
            index_elements=["section", "name", "file"], set_={"applied": statement.excluded.applied}
        )
        await connection.execute(upsert, rows)


async def delete_listings(connection: AsyncConnection, listings: Iterable[Listing]) -> None:
    if rows := [{"file": one.file, "section": one.section, "name": one.name} for one in listings]:
        await connection.execute(
            delete(configuration_listing).filter_by(**{key: bindparam(key) for key in rows[0]}), rows
        )


@dataclass(slots=True)
class Ownership:
    """All listings, as seen by the file that is being applied."""

    file: str
    listed: Names
    """A section that is absent from the file is absent here."""
    by_entry: dict[tuple[str, str], list[Listing]] = field(default_factory=dict)

    def own_listing(self, section: str, name: str) -> Listing | None:
        return next((one for one in self.by_entry.get((section, name), ()) if one.file == self.file), None)

    def other_listings(self, section: str, name: str) -> list[Listing]:
        return [one for one in self.by_entry.get((section, name), ()) if one.file != self.file]

    def other_owner(self, section: str, name: str) -> str | None:
        listings = self.by_entry.get((section, name))
        return listings[0].file if listings and listings[0].file != self.file else None

    def may_succeed(self, section: str, name: str) -> bool:
        """Without ids, a file that is new to an entry cannot be told from its owner under another name.

        The owner keeps its listing, so if it was another file after all, its next apply stops and shows the change.
        """
        owner = self.other_owner(section, name)
        return _has_no_id(self.file) and _has_no_id(owner or "") and not self.own_listing(section, name)

    def given_up(self) -> Iterator[Listing]:
        """Yields this file's listings of the entries that have left it."""
        for section, name in self.by_entry:
            if section in self.listed and name not in self.listed[section] and (own := self.own_listing(section, name)):
                yield own

    def absent_sections(self) -> list[str]:
        """Returns the sections in which the file owns entries, and that it no longer has."""
        owned = {
            section for (section, _), listings in self.by_entry.items() if listings and listings[0].file == self.file
        }
        return sorted(owned - self.listed.keys())

    def dropped(self, section: str) -> set[str]:
        """Returns the entries that no file lists once this one is applied."""
        given_up = (one.name for one in self.given_up() if one.section == section)
        return {name for name in given_up if not self.other_listings(section, name)}


async def load_ownership(connection: AsyncConnection, file: FileIdentity, listed: Names) -> Ownership:
    ownership = Ownership(file.key, listed)
    for listing in await load_listings(connection):
        ownership.by_entry.setdefault((listing.section, listing.name), []).append(listing)
    return ownership


async def succeed_owner(connection: AsyncConnection, ownership: Ownership, section: str, name: str) -> None:
    """Makes the file the entry's owner. It takes along the record of what was applied, which shows later edits."""
    earlier = ownership.by_entry[section, name]
    ownership.by_entry[section, name] = [replace(earlier[0], file=ownership.file), *earlier]
    await delete_listings(connection, earlier)
    await save_listings(connection, ownership.by_entry[section, name])


async def inherit_listings(
    connection: AsyncConnection, file: FileIdentity, listed: Names, whole_lists: Names, decisive: Names
) -> list[Change]:
    """Gives the file what it evidently applied before under another identity, and warns where that is in doubt.

    `whole_lists` holds the stored entries of the sections that a file used to replace as a whole. Those without a
    listing therefore all came from one file. The file that applied a `decisive` entry is this file's predecessor.
    """
    by_file: dict[str, dict[str, set[str]]] = {}
    unowned = {section: set(names) for section, names in whole_lists.items()}
    for listing in await load_listings(connection):
        by_file.setdefault(listing.file, {}).setdefault(listing.section, set()).add(listing.name)
        unowned.get(listing.section, set()).discard(listing.name)
    new_sections = [section for section in listed if section not in by_file.get(file.key, {})]

    def continues(section: str, earlier: AbstractSet[str]) -> bool:
        now = listed[section]
        is_decided = not earlier.isdisjoint(decisive.get(section, ()))
        return is_decided or earlier <= now or 2 * len(earlier & now) >= len(earlier | now)

    warnings = []
    for section in new_sections:
        if names := unowned.get(section):
            if continues(section, names):
                await save_listings(connection, (Listing(file.key, section, name, {}) for name in sorted(names)))
            else:
                warnings.append(_left_alone(section, names - listed[section], "no file is known to have applied"))
    for other, owned in by_file.items():
        if not file.may_have_been(other):
            continue
        overlaps = any(names & listed.get(section, set()) for section, names in owned.items())
        if file.id:
            # At the same place, a section that the file no longer has is no sign of another team.
            compared = owned.keys() & listed.keys() if other == file.place and overlaps else owned.keys()
            inherited = list(owned) if all(owned[section] <= listed.get(section, set()) for section in compared) else []
        else:
            inherited = [section for section in new_sections if section in owned and continues(section, owned[section])]
        await _move_listings(connection, other, file.key, inherited)
        for section in new_sections if overlaps and not file.id else ():
            if not (names := owned.get(section, set()) - listed[section]):
                continue
            if section in inherited:
                detail = f"is taken for the one that {other} applied; if that is another team's, give each file an `id`"
                warnings.append(Change("warn", "section", section, detail))
            else:
                warnings.append(_left_alone(section, names, f"{other} applied, which may be another team's file"))
    return warnings


def _left_alone(section: str, names: Collection[str], whose: str) -> Change:
    advice = "to remove one, give this file an `id`, apply it with the entry, and then without"
    return Change("warn", "section", section, f"keeps {', '.join(sorted(names))}, which {whose}; {advice}")


async def _move_listings(connection: AsyncConnection, old: str, new: str, sections: Collection[str]) -> None:
    if sections:
        moving = (_listings.file == old, _listings.section.in_(sections))
        entries = select(_listings.section, _listings.name).where(*moving).correlate(None)
        doubled = (_listings.file == new, tuple_(_listings.section, _listings.name).in_(entries))
        await connection.execute(delete(configuration_listing).where(*doubled))
        await connection.execute(update(configuration_listing).where(*moving).values(file=new))
