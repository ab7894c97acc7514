"""Any AMQP client can send a mail. This one needs only `pip install pika`."""

import json
import os

import pika

command = {
    "idempotency_key": "order:17:shipped",
    "to": "Pat <pat@example.com>",
    "subject": "Order 17 is on its way",
    "markdown": "It should reach you on **Friday**.",
}

parameters = pika.URLParameters(os.environ["POSTROOM_BROKER_URL"])
with pika.BlockingConnection(parameters) as connection:
    channel = connection.channel()
    # With confirms and `mandatory`, basic_publish raises unless a queue has the command.
    channel.confirm_delivery()
    channel.basic_publish(
        exchange="postroom.commands",
        routing_key="email.send",
        body=json.dumps(command),
        # user_id names the producer, among whose commands the key is unique.
        properties=pika.BasicProperties(delivery_mode=2, user_id=parameters.credentials.username),
        mandatory=True,
    )
print("published")
