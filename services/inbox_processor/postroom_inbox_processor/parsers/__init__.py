"""The built-in parsers, one module for each kind of provider. They are found through `postroom.parsers`."""
