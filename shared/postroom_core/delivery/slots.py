from postroom_core.delivery.model import SMALL_DELIVERY_BYTES as SMALL_DELIVERY_BYTES  # noqa: I001  # moved
from postroom_core.delivery.concurrency import MAX_CONNECTIONS_FACTOR as MAX_CONNECTIONS_FACTOR  # noqa: E501, F401, I001, RUF100  # moved
from postroom_core.delivery.concurrency import ConcurrencyLimiter as ConcurrencyLimiter  # noqa: E501, F401, I001, RUF100  # moved

OVERDRAFT = MAX_CONNECTIONS_FACTOR  # moved
Slots = ConcurrencyLimiter  # moved
SMALL_BYTES = SMALL_DELIVERY_BYTES  # moved
