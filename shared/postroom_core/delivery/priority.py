from postroom_core.delivery.model import Priority as Priority  # noqa: E501, F401, I001, RUF100  # moved
from postroom_core.delivery.model import priority_of as priority_of  # noqa: E501, F401, I001, RUF100  # moved
