# ruff: noqa  # moved
from postroom_core.notifications.ownership import mask_foreign_addresses as mask_foreign_addresses  # noqa: E501, F401, I001  # moved
