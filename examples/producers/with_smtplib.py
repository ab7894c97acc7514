"""An application that already speaks SMTP changes only its settings. Needs `postroom run smtp`."""

import os
import smtplib
from email.message import EmailMessage

message = EmailMessage()
message["From"] = "Shop <hello@example.com>"
message["To"] = "pat@example.com"
message["Subject"] = "Invoice 17"
message["X-Postroom-Idempotency-Key"] = "invoice:17"
message.set_content("Your invoice is attached.")
message.add_attachment("item,price\nteapot,19.90\n", "csv", filename="invoice-17.csv")

with smtplib.SMTP("127.0.0.1", int(os.environ.get("POSTROOM_SMTP_PORT", "2525")), "shop") as smtp:
    # On any other host, call smtp.starttls(context=ssl.create_default_context()) first.
    smtp.login("postroom", os.environ["POSTROOM_API_KEY"])
    smtp.send_message(message)
print("stored")
