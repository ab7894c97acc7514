"""Reads secrets from the environment. The database stores only the names of their variables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field

from postroom.errors import PostroomError
from postroom_core.runtime.refresh_tokens import RefreshTokens

VariableName = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]{0,99}$")]


class CredentialError(PostroomError):
    """A named variable is not set, or may not be read."""


class Credentials:
    """Reads only allowed variables, because whoever can edit an account could send the value to their own host."""

    def __init__(
        self, environ: Mapping[str, str], allowed_patterns: Sequence[str], refresh_tokens: RefreshTokens | None = None
    ) -> None:
        self._environ = environ
        self._allowed_patterns = allowed_patterns
        self.refresh_tokens = refresh_tokens
        """The built-in transports keep renewed OAuth refresh tokens here."""

    def check_allowed(self, name: str) -> None:
        if name.startswith("POSTROOM_"):
            raise CredentialError(f"{name} is one of Postroom's own settings and cannot be a credential")
        if not any(fnmatchcase(name, pattern) for pattern in self._allowed_patterns):
            patterns = ",".join(self._allowed_patterns)
            raise CredentialError(f"{name} is outside POSTROOM_ALLOWED_SECRETS ({patterns})")

    def naming_problems(self, entry: str, names: Iterable[str | None]) -> Iterator[str]:
        for name in filter(None, names):
            try:
                self.check_allowed(name)
            except CredentialError as error:
                yield f"{entry}: {error}"

    def read(self, name: str) -> str:
        self.check_allowed(name)
        # A secret made from a file often ends in a line break.
        if value := self._environ.get(name, "").strip():
            return value
        raise CredentialError(f"{name} is not set")

    def is_set(self, name: str) -> bool:
        try:
            self.read(name)
        except CredentialError:
            return False
        return True
