from postroom_core.runtime.sockets import listening_socket as listening_socket  # moved
