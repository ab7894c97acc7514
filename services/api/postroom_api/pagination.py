from postroom_api.parameters import Page as Page  # moved
