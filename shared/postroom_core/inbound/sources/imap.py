"""The settings of a mailbox that is read over IMAP."""

from typing import Literal

from postroom_core.inbound.sources.source import Source


class ImapSource(Source):
    kind: Literal["imap"]
    host: str
