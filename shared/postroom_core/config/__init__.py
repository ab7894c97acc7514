"""Stores the sections of the configuration file in the database, and caches them in each process."""
