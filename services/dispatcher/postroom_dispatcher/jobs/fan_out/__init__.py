# ruff: noqa  # moved
