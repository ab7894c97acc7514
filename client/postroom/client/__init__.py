"""The producers' client. Import its names from `postroom`."""
