"""Kinds of text that brands and templates hold."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from postroom_core.templates.language.urls import LINK_RULE, is_link, is_web_address

# PostgreSQL stores no NUL or lone surrogate, and the compiler keeps two noncharacters for its own marks.
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff\ufdd0\ufdd1]")


def storable(text: str) -> str:
    if found := _UNSTORABLE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise ValueError(f"holds U+{ord(found[0]):04X} on line {line}, which is not a character of text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _link(url: str) -> str:
    if not is_link(url):
        raise ValueError(LINK_RULE)
    return url


def _web_address(url: str) -> str:
    if not is_web_address(url):
        raise ValueError("must be a URL that starts with https:// or http://, without spaces")
    return url


Storable = AfterValidator(storable)
Label = Annotated[str, Field(min_length=1, max_length=200), Storable]
Link = Annotated[str, Storable, AfterValidator(_link)]
WebAddress = Annotated[str, Storable, AfterValidator(_web_address)]
