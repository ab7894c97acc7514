"""The console's sections. Each module has a `pages`, which the console finds and serves."""
