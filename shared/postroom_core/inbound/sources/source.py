"""The settings that every source of received mail has."""

from collections.abc import Iterator

from postroom_core.config.sections import ConfigModel, Slug
from postroom_core.email.provider_settings import Domain


class Source(ConfigModel):
    name: Slug
    kind: str
    authserv_id: Domain | None = None
    """The name with which the receiving server begins its Authentication-Results header."""

    @property
    def variable_names(self) -> list[str]:
        """The environment variables that hold its secrets. A setting that ends in `_env` names one."""
        sections = [self, *(value for _, value in self if isinstance(value, ConfigModel))]
        return [value for section in sections for setting, value in section if setting.endswith("_env") and value]

    def problems(self) -> Iterator[str]:
        """Yields the mistakes that `postroom apply` refuses, but that must not stop a stored source from loading."""
        yield from ()
