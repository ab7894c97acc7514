"""The hooks to which vendors post received mail, with one module for each vendor."""
