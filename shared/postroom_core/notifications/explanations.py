# ruff: noqa  # moved
from postroom_core.notifications.history import ChannelDecision as ChannelDecision  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.history import DeliveryView as DeliveryView  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.history import RecipientDecisions as RecipientDecisions  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.history import explain_recipients as explain_recipients  # noqa: E501, F401, I001  # moved
from postroom_core.notifications.history import explain_recipient as explain_recipient  # noqa: E501, F401, I001  # moved

explain = explain_recipient  # moved
