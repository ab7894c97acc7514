"""Real PostgreSQL, RabbitMQ and Mailpit on loopback, for `postroom dev`, the tests and the benchmarks."""
