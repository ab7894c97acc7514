"""An order and its mail are committed together, or neither is. Needs `pip install "psycopg[binary]"`.

Create the table with `postroom outbox sql`, and keep `postroom run forwarder` running.
"""

import os

import psycopg

from postroom import Email, add_to_outbox

with psycopg.connect(os.environ["POSTROOM_OUTBOX_DATABASE_URL"], autocommit=True) as connection:
    connection.execute("CREATE TABLE IF NOT EXISTS example_order (item text PRIMARY KEY)")

    for item in ("teapot", "teapot"):
        try:
            with connection.transaction():
                add_to_outbox(connection, Email(to="pat@example.com", subject=f"Your {item}", text="Thank you."))
                connection.execute("INSERT INTO example_order VALUES (%s)", [item])
            print("ordered, and the mail will go")
        except psycopg.errors.UniqueViolation:
            print("rolled back, and so is the mail")
