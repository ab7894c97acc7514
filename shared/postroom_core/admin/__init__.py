"""Everything that an operator can read or change. The API, the console and the command line go through this layer.

A module is named for a noun and its operations for verbs: `get` returns one, `list_all` all, and `find` a page.
Each operation is declared with `@requires`, and takes the runtime and a `Caller`. It opens its own connection, keeps to
the data that the caller may see, and audits what it changes. A function that takes a connection is a helper.
"""
