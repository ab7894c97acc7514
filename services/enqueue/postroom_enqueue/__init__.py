"""The ways in for commands, and the relay that announces due work."""
