"""Writes what is held about an address as a zip file, which is meant to be handed to that person."""
