from postroom_core.mime.mail import KNOWN_TYPES as KNOWN_TYPES  # moved
