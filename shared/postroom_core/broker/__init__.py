"""RabbitMQ: names, publishing and consuming."""
