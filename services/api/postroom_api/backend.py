from postroom_api.dependencies import Backend as Backend  # moved
