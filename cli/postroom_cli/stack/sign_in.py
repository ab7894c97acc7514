from postroom_cli.commands.dev import console_link as console_link  # moved
