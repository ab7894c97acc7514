"""PostgreSQL and RabbitMQ with their durable defaults, for one run."""

import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path

from postroom_cli.stack.postgres import Postgres
from postroom_cli.stack.programs import install
from postroom_cli.stack.rabbitmq import RabbitMQ


@contextmanager
def servers():
    with (
        tempfile.TemporaryDirectory(prefix="postroom-bench-") as one,
        tempfile.TemporaryDirectory(prefix="postroom-bench-") as other,
        Postgres(install(), Path(one), secrets.token_hex(), options={"max_connections": 200}) as postgres,
        RabbitMQ(install(), Path(other), secrets.token_hex(), vhosts=["bench"]) as rabbitmq,
    ):
        yield postgres, rabbitmq
