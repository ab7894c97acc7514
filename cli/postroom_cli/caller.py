from postroom_cli.operator import local_caller as local_caller  # moved
