"""The settings of the vendors that post received mail to a webhook."""

from typing import Literal

from postroom_core.inbound.sources.source import Source
from postroom_core.runtime.credentials import VariableName


class VendorSource(Source):
    kind: Literal["ses", "postmark", "sendgrid", "mailgun", "resend"]
    webhook_secret_env: VariableName | None = None
