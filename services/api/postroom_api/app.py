from postroom_api.service import create_api as create_api  # moved
