"""The settings that every source of received mail has."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator

from postroom_core.config.sections import ConfigModel, Slug


def _read_authserv_id(text: str) -> str:
    """It need not be a domain. It is compared with a header that has been put in lower case."""
    if not re.fullmatch(r"[a-z0-9._-]{1,253}", name := text.strip().lower()):
        raise ValueError("must be the first word of the server's Authentication-Results header, such as mx.example.com")
    return name


AuthservId = Annotated[str, AfterValidator(_read_authserv_id)]


class Source(ConfigModel):
    name: Slug
    kind: str
    authserv_id: AuthservId | None = None
    """The name with which the receiving server begins its Authentication-Results header."""

    @property
    def variable_names(self) -> list[str]:
        """The environment variables that hold its secrets. A setting that ends in `_env` names one."""
        sections = [self, *(value for _, value in self if isinstance(value, ConfigModel))]
        return [value for section in sections for setting, value in section if setting.endswith("_env") and value]

    def problems(self) -> Iterator[str]:
        """Yields the mistakes that `postroom apply` refuses, but that must not stop a stored source from loading."""
        yield from ()
