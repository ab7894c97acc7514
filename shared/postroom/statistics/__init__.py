"""Figures about recent mail."""
