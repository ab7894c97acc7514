"""The routes of the REST API. Each module has a `router`, which the service finds and serves under /v1."""
