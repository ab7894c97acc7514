# ruff: noqa  # moved
from postroom_dispatcher.jobs.notifications.digests import DigestJob as DigestJob  # noqa: E501, F401, I001  # moved

DigestChannel = DigestJob  # moved
