from postroom_schema.tables.configuration import channel_account as channel_account  # moved
from postroom_schema.tables.configuration import notification_topic as notification_topic  # moved
