from postroom_core.delivery.model import short_hash as short_hash  # noqa: E501, F401, I001, RUF100  # moved
from postroom_core.delivery.model import AddressHashes as AddressHashes  # noqa: E501, F401, I001, RUF100  # moved

Traits = AddressHashes  # moved
