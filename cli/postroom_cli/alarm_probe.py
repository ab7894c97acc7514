from postroom_cli.server_checks import AlarmProbe as AlarmProbe  # moved
