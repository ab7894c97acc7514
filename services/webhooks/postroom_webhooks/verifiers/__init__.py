"""The built-in verifiers, one module for each kind of provider. They are found through `postroom.verifiers`."""
