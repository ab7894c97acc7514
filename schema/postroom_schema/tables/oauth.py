from postroom_schema.tables.configuration import oauth_refresh_token as oauth_refresh_token  # moved
