from postroom_core.delivery.queues import WaitingGroup as WaitingGroup  # noqa: E501, F401, I001, RUF100  # moved
from postroom_core.delivery.queues import read_waiting as read_waiting  # noqa: E501, F401, I001, RUF100  # moved
