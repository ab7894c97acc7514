# ruff: noqa  # moved
from postroom_core.email.intake import RECIPIENT_FIELDS as RECIPIENT_FIELDS  # noqa: E501, F401, I001  # moved
from postroom_core.email.intake import address_keys_in as address_keys_in  # noqa: E501, F401, I001  # moved
