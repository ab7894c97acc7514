"""Says for each table what is encrypted, how long rows are kept and how a person is erased. Start with `tables`."""
