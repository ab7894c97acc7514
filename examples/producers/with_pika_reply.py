"""Waits for Postroom's result through RabbitMQ's direct reply-to, which needs no right to declare or read a queue."""

import json
import os
import sys

import pika

REPLY_TO = "amq.rabbitmq.reply-to"
command = {"idempotency_key": "order:17:paid", "to": "pat@example.com", "subject": "Order 17", "text": "Thank you."}

parameters = pika.URLParameters(os.environ["POSTROOM_BROKER_URL"])
with pika.BlockingConnection(parameters) as connection:
    channel = connection.channel()
    channel.confirm_delivery()

    def on_reply(_channel, _method, _properties, body):
        print(json.loads(body)["status"])
        channel.stop_consuming()

    # Subscribe before you publish, on the same channel and with automatic acknowledgement.
    channel.basic_consume(REPLY_TO, on_reply, auto_ack=True)
    properties = pika.BasicProperties(delivery_mode=2, user_id=parameters.credentials.username, reply_to=REPLY_TO)
    channel.basic_publish("postroom.commands", "email.send", json.dumps(command), properties, mandatory=True)
    connection.call_later(30, lambda: sys.exit("no reply; it is safe to publish the command again with its key"))
    channel.start_consuming()
