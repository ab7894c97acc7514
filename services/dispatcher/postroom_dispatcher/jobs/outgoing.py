# ruff: noqa  # moved
from postroom_dispatcher.jobs.notifications.writer import WriterFactory as WriterFactory  # noqa: E501, F401, I001  # moved

Outboxes = WriterFactory  # moved
