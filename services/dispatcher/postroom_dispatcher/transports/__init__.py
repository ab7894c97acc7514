"""The built-in transports, one module for each kind of provider. They are found through `postroom.transports`."""
