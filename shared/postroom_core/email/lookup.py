# ruff: noqa  # moved
from postroom_core.email.search import parse_id as parse_id  # noqa: E501, F401, I001  # moved
from postroom_core.email.search import find_messages as find_messages  # noqa: E501, F401, I001  # moved
from postroom_core.email.search import get_message as get_message  # noqa: E501, F401, I001  # moved
