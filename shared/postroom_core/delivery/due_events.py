from postroom_core.delivery.queues import DueEvent as DueEvent  # noqa: E501, F401, I001, RUF100  # moved
