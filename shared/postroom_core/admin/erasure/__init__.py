"""Erases a person by their address, as the declarations in `storage.tables` say. Start with `erase`."""
