"""The template language: declared variables, tags, and the programs that insert escaped values."""
