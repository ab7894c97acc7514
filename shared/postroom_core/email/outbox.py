# ruff: noqa  # moved
from postroom_core.email.creator import NewMessage as NewMessage  # noqa: E501, F401, I001  # moved
