from pydantic import BaseModel

from postroom_core.config.cache import ConfigCache
from postroom_core.config.cache import changing_configuration as changing_configuration  # moved
from postroom_core.config.sections import Change as Change  # moved
from postroom_core.config.sections import ConfigModel as ConfigModel  # moved
from postroom_core.config.sections import ConfigurationError as ConfigurationError  # moved
from postroom_core.config.sections import Slug as Slug  # moved
from postroom_core.config.sections import changed_fields
from postroom_core.config.sections import listed_twice as listed_twice  # moved

Snapshot = ConfigCache  # moved


def difference(kind: str, name: str, before: BaseModel | None, after: BaseModel, if_new: str = "") -> Change | None:
    if before is None:
        return Change("add", kind, name, if_new)
    fields = changed_fields(before, after)
    return Change("change", kind, name, fields) if fields else None
