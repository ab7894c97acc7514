from postroom_core.delivery.model import State as State  # noqa: E501, F401, I001, RUF100  # moved
