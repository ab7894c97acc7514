# ruff: noqa  # moved
from postroom_core.email.search import MessageFilter as MessageFilter  # noqa: E501, F401, I001  # moved
from postroom_core.email.search import count_messages as count_messages  # noqa: E501, F401, I001  # moved
from postroom_core.email.search import find_message_ids as find_message_ids  # noqa: E501, F401, I001  # moved
from postroom_core.email.search import WAITING_STATUSES as WAITING_STATUSES  # noqa: E501, F401, I001  # moved

WAITING = WAITING_STATUSES  # moved
