"""Encodes and publishes commands. The client and the server share this code, and none of it is public."""
