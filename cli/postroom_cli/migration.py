from postroom_cli.commands.migrate import migrate as migrate  # moved
from postroom_cli.commands.migrate import upgrade_schema as upgrade_schema  # moved
