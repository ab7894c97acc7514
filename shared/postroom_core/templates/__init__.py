"""Defines, stores and renders templates and brands. This package knows nothing of commands or recipients.

`renderer` is the entry point: it turns a `RenderRequest` into a `RenderResult`. `compiler` prepares a version with the
tag language in `language/` and the HTML in `layout/`. `store/` reads and writes the database, and asks `review` to
try a version before it is activated.
"""
