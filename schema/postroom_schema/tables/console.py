from postroom_schema.tables.access import console_token as console_token  # moved
