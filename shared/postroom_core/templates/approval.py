"""Whether a configuration file's entry is approved. An approval covers one content, which a hash names."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from postroom_core.templates.classification import (
    TemplateClassification,
    classes_of,
    describe_classifications,
    loosening_note,
)
from postroom_core.templates.definition import TemplateSource, Version
from postroom_core.templates.language.variables import Tables
from postroom_core.templates.sections import Wanted


def content_hash(translations: Sequence[TemplateSource], tables: Tables) -> str:
    """Of all that an approver reads. Defaults are left out, so that a release that adds a key keeps the hash."""
    described = {
        content.locale: {
            "content": content.model_dump(mode="json", exclude_defaults=True),
            "classes": classes_of(content.variables, tables),
        }
        for content in translations
    }
    return f"sha256:{hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()}"


@dataclass(frozen=True, slots=True)
class Approval:
    """What becomes of one entry. With none of the first three, it needs no approval."""

    earlier: Version | None = None
    """A stored version with the same content, whose approval holds."""
    by: str | None = None
    """Whose approval the file gives."""
    waits_because: str | None = None
    note: str = ""
    """For the description of the change, and so for the audit log."""


@dataclass(frozen=True, slots=True)
class FileApproval:
    """What the file and the database say about the approval of one template, with all its translations."""

    entries: Sequence[Wanted]
    approved: Sequence[Version]
    """The stored versions that have an approval, newest first."""
    classification: TemplateClassification
    tables: Tables

    @property
    def hash(self) -> str:
        return content_hash([wanted.content for wanted in self.entries], self.tables)

    def judge(self, wanted: Wanted, unchanged: Version | None) -> Approval | None:
        """`unchanged` is the active version, if it has this content. None when the file must name an approver."""
        classes = classes_of(wanted.content.variables, self.tables)
        loosened = {} if unchanged else self.classification.loosened_by(classes)
        if (unchanged and unchanged.phi_approved_by) or not (wanted.review.classified or loosened):
            return Approval()
        drops = f"it would loosen the classification of {describe_classifications(loosened)}"
        if same := [one for one in self.approved if one.content.model_dump() == wanted.content.model_dump()]:
            for version in same:
                if not self.classification.loosened_by(classes, version.phi_approved_at):
                    return Approval(earlier=version, note=loosening_note(loosened))
            # A file that is out of date must not undo what an admin has classified since, whatever hash it names.
            return Approval(waits_because=f"{drops}, which came after its approval; an admin must approve it again")
        approver = next(filter(None, (one.entry.phi_approved_by for one in (wanted, *self.entries))), None)
        named = {one.entry.phi_approved_hash for one in self.entries} - {None}
        is_first = not (named or self.approved or loosened)
        if approver and (is_first or self.hash in named):
            return Approval(by=approver, note=f" as {self.hash}{loosening_note(loosened)}")
        if not approver and not loosened:
            return None
        keys = f"`phi_approved_hash: {self.hash}`" + ("" if approver else " and `phi_approved_by`")
        why = drops if loosened else "no approval covers this content"
        return Approval(waits_because=f"{why}; once it is approved, add {keys}, or have an admin approve it")
