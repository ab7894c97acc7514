# ruff: noqa  # moved
from postroom_core.notifications.history import DeadLetter as DeadLetter  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.history import find_dead_letters as find_dead_letters  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.history import replay_deliveries as replay_deliveries  # noqa: E501, F401, I001  # moved
