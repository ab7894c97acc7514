"""Everything that an operator can read or change. The API, the console and the command line go through this layer.

A module is named for a noun and its operations for verbs: `get` returns one, `list_all` all, and `find` a page.
An operation is declared with `@requires`, or with `reads` if it is only a query, and takes the runtime and a `Caller`.
It checks the permission, opens its own connection, keeps to the data that the caller may see, and audits any change.
Its `Reach` says whether a caller who is bound to tenants may use it at all.
"""
