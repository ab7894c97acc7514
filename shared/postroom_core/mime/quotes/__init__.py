"""Tells what a person wrote in a reply from the mail that it quotes."""
