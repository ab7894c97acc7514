from postroom_core.runtime.settings import parse_time

read_moment = parse_time  # moved
