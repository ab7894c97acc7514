"""Builds mail, and classifies replies and bounces."""
