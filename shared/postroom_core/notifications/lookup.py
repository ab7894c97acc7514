# ruff: noqa  # moved
from postroom_core.notifications.history import NotificationDetail as NotificationDetail  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.history import NotificationFilter as NotificationFilter  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.history import NotificationStatus as NotificationStatus  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.history import NotificationSummary as NotificationSummary  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.history import find_notifications as find_notifications  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.history import get_notification as get_notification  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.history import get_notification_summary as get_notification_summary  # noqa: E501, F401, I001  # moved

get_summary = get_notification_summary  # moved
