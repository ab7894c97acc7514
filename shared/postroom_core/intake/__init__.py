"""From the bytes of a command to a committed result, the same for every way in and every kind of command."""
