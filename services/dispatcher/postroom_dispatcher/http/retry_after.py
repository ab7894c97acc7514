from postroom_dispatcher.http.client import seconds_to_wait as seconds_to_wait  # moved
