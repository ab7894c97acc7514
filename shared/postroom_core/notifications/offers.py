# ruff: noqa  # moved
from postroom_core.notifications.unsubscribe_page import PageTopic as PageTopic  # noqa: E501, F401, I001  # moved

OfferedTopic = PageTopic  # moved
from postroom_core.notifications.unsubscribe_page import page_topics as page_topics  # noqa: E501, F401, I001  # moved

offered_topics = page_topics  # moved
from postroom_core.notifications.unsubscribe_page import users_affected as users_affected  # noqa: E501, F401, I001  # moved

users_choosing = users_affected  # moved
from postroom_core.notifications.unsubscribe_page import record_received_topics as record_received_topics  # noqa: E501, F401, I001  # moved

note_received = record_received_topics  # moved
