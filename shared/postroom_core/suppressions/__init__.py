"""The addresses that must not get mail, and the ways in which recipients opt out."""
