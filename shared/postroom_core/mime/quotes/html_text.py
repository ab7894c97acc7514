"""Makes the text of a received mail that has only HTML. Every quoted line begins with `>`, as in a text part."""

import re

from postroom_core.mime.html_tokenizer import VOID_ELEMENTS, HtmlToken, attributes, unescape_text
from postroom_core.mime.plain_text import TextWriter

_KEEPS_LINE_BREAKS = re.compile(r"white-space\s*+:\s*+pre", re.IGNORECASE)


def text_with_quotes(tidy_html: str) -> tuple[str, bool]:
    """Also returns whether the text ends in a block that the sender's program marked as a quoted mail."""
    writer = _QuotingWriter()
    return writer.write(tidy_html), writer.ends_in_quote


class _QuotingWriter(TextWriter):
    def __init__(self) -> None:
        super().__init__()
        self.ends_in_quote = False
        self._states = [("", False, False)]
        """For each open element: its name, whether it is in a quoted mail, and whether its line breaks count."""

    def _open(self, tag: HtmlToken) -> None:
        super()._open(tag)
        if self._hidden or tag.name in VOID_ELEMENTS:
            return
        (_, cited, preformatted), found = self._states[-1], attributes(tag)
        cited |= tag.name == "blockquote" and found.get("type", "").lower() == "cite"
        self._preformatted = (
            preformatted or tag.name == "pre" or bool(_KEEPS_LINE_BREAKS.search(found.get("style", "")))
        )
        self._states.append((tag.name, cited, self._preformatted))

    def _close(self, name: str) -> None:
        super()._close(name)
        if self._states[-1][0] == name:
            self._states.pop()
        self._preformatted = self._states[-1][2]

    def _write(self, text: str) -> None:
        super()._write(text)
        self.ends_in_quote = self._states[-1][1]

    def _write_preformatted(self, source: str) -> None:
        text = unescape_text(source)
        if lines := text.strip("\n"):
            self._end_lines(min(self._breaks + len(text) - len(text.lstrip("\n")), 2))
            self._write(lines.replace("\n", "\n> ") if self._quote_depth else lines)
        self._end_lines(min(self._breaks + len(text) - len(text.rstrip("\n")), 2))
