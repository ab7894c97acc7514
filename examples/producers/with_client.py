"""Postroom's client, at POSTROOM_BROKER_URL. `AsyncClient` has the same methods."""

import sys

from postroom import Category, Client, Email, ResultStatus

email = Email(
    idempotency_key="user:42:reset:1",
    to="pat@example.com",
    category=Category.SECURITY,
    subject="Reset your password",
    markdown="[Choose a new password](https://shop.example.com/reset/abc123)",
)

with Client() as postroom:
    # Without `wait` it returns as soon as the broker has the command, even while Postroom is down.
    result = postroom.send(email, wait=True).result

assert result is not None
if result.status is ResultStatus.REFUSED:
    sys.exit(f"refused: {result.reasons}")
print(result.status, result.message_id)
