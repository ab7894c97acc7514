from postroom_core.access.sessions import sign_in_link as sign_in_link  # moved
