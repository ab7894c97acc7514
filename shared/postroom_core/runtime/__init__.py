"""The basics of every process: settings, logs, the database, the key ring, and limits on memory and CPU."""
