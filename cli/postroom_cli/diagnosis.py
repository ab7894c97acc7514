from postroom_cli.commands.doctor import diagnose as diagnose  # moved
