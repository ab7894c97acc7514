from postroom_schema.tables.configuration import endpoint as endpoint  # moved
from postroom_schema.tables.delivery import status_event as status_event  # moved
