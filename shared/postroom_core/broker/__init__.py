"""The server's exchanges and queues in RabbitMQ, and their consumers. Publishing is in `postroom.wire`."""
