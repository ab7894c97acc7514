"""Sorts the parts of a received mail into text, HTML and files. Whatever is not shown is a file."""

import re
from dataclasses import replace

from postroom_core.mime.bodies import S_MIME, MailFields, PartCollector
from postroom_core.mime.file_names import safe_filename
from postroom_core.mime.mail import FileLabel
from postroom_core.mime.parts import Part

_MAX_LABEL_LENGTH = 255
_CONTENT_ID = re.compile(rf"[ !#-;=?-~]{{1,{_MAX_LABEL_LENGTH}}}")
_META_CHARSET = re.compile(rb"""<meta\s[^<>]*?charset=["']?([\w-]{1,40})""", re.IGNORECASE)
_META_SEARCH_BYTES = 2048
_ENCRYPTED = "is encrypted, so its content is only among the files"
_TNEF = "is in Outlook's own format (winmail.dat), so any formatting and attachments are inside that file"
_UNREADABLE = {
    "multipart/signed": "is signed, and the signature is not checked",
    "multipart/encrypted": _ENCRYPTED,
    "application/ms-tnef": _TNEF,
    "application/vnd.ms-tnef": _TNEF,
    "message/partial": "is one piece of a mail that was split into several, and is among the files",
    "message/external-body": "only names content that is stored elsewhere, which is not fetched",
    **dict.fromkeys(S_MIME, "is encrypted or signed with S/MIME, so its content is only among the files"),
}


class ReceivedPartCollector(PartCollector):
    def collect(self, mail: Part) -> MailFields:
        fields = super().collect(mail)
        if not (fields.text.strip() or fields.html) and (part := self._inline_text_file()):
            fields = replace(fields, text=super()._text(part))
        for part in mail.walk():
            if problem := _UNREADABLE.get(part.media_type):
                self._decoder.note(problem, part.where, problem)
            if part.children and part.children[-1].span[1] == len(part.mime.body):
                self._decoder.note("unfinished", part.where, "has no final boundary, so its end may be missing")
        files = [(_safe_label(number, label), part) for number, (label, part) in enumerate(fields.files, 1)]
        return replace(fields, files=files)

    def _inline_text_file(self) -> Part | None:
        """Some gateways give the mail's only text a file name."""
        texts = (part for part, _ in self.files if part.media_type == "text/plain")
        return next((part for part in texts if part.keyword("content-disposition") != "attachment"), None)

    def _keep(self, part: Part, filename: str, *, attached: bool, is_alternative: bool) -> None:
        self.files.append((part, filename))

    def _text(self, part: Part) -> str:
        text = super()._text(part)
        if not self._room:
            self.files.append((part, ""))
        return text

    def _plain_text(self, part: Part) -> str:
        """A blank text part counts as missing, so that the text is made from its HTML."""
        text = super()._plain_text(part)
        return "" if text.isspace() else text

    def _charset(self, part: Part, data: bytes) -> str | None:
        declared = super()._charset(part, data)
        if (
            not declared
            and part.media_type == "text/html"
            and (meta := _META_CHARSET.search(data[:_META_SEARCH_BYTES]))
        ):
            return meta[1].decode()
        return declared


def _safe_label(number: int, label: FileLabel) -> FileLabel:
    is_usable_type = len(label.content_type) <= _MAX_LABEL_LENGTH and not label.content_type.startswith("multipart/")
    return FileLabel(
        safe_filename(label.filename) or f"attachment-{number}",
        label.content_type if is_usable_type else "application/octet-stream",
        label.content_id if _CONTENT_ID.fullmatch(label.content_id or "") else None,
    )
