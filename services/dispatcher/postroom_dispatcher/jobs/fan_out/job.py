# ruff: noqa  # moved
from postroom_dispatcher.jobs.notifications.fan_out import FanOutJob as FanOutJob  # noqa: E501, F401, I001  # moved

FanOutChannel = FanOutJob  # moved
