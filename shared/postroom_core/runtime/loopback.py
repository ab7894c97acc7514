from postroom_core.runtime.sockets import is_loopback as is_loopback  # moved
