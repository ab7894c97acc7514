from postroom_core.delivery.queues import OVER_QUOTA as OVER_QUOTA  # noqa: E501, F401, I001, RUF100  # moved
from postroom_core.delivery.queues import count_over_quota as count_over_quota  # noqa: E501, F401, I001, RUF100  # moved
from postroom_core.delivery.queues import find_producers_over_quota as find_producers_over_quota  # noqa: E501, F401, I001, RUF100  # moved
from postroom_core.delivery.queues import read_candidates as read_candidates  # noqa: E501, F401, I001, RUF100  # moved
from postroom_core.delivery.queues import DueDelivery as DueDelivery  # noqa: E501, F401, I001, RUF100  # moved
from postroom_core.delivery.queues import DUE_QUEUES as DUE_QUEUES  # noqa: E501, F401, I001, RUF100  # moved
from postroom_core.delivery.queues import OLDEST_PER_QUEUE as OLDEST_PER_QUEUE  # noqa: E501, F401, I001, RUF100  # moved

Due = DueDelivery  # moved
DUE_LINES = DUE_QUEUES  # moved
LINE_HEADS = OLDEST_PER_QUEUE  # moved
