# ruff: noqa  # moved
from postroom_core.notifications.channel_decisions import NOT_ALLOWED_IN_STAGING as NOT_ALLOWED_IN_STAGING  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.channel_decisions import TOPIC_TURNED_OFF as TOPIC_TURNED_OFF  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.channel_decisions import USER_ERASED as USER_ERASED  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.channel_decisions import WITHHELD_REASONS as WITHHELD_REASONS  # noqa: E501, F401, I001  # moved

EXPLANATIONS = WITHHELD_REASONS  # moved
