"""The asynchronous and the blocking client, and their transports. Import the public names from `postroom`."""
