"""The configuration file's entries as rows."""
