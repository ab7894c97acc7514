"""Postroom's client. These names and those in `postroom.plugins` are public; every other module is not."""

from postroom.choices import Category
from postroom.client.asynchronous import AsyncClient, Receipt, UnconfirmedError
from postroom.client.blocking import Client
from postroom.commands import Attachment, Email, LinkedRecord, NamedAddress
from postroom.errors import PostroomError
from postroom.outbox import add_to_outbox, add_to_outbox_async
from postroom.results import Reason, Result, ResultStatus

__all__ = [
    "AsyncClient",
    "Attachment",
    "Category",
    "Client",
    "Email",
    "LinkedRecord",
    "NamedAddress",
    "PostroomError",
    "Reason",
    "Receipt",
    "Result",
    "ResultStatus",
    "UnconfirmedError",
    "add_to_outbox",
    "add_to_outbox_async",
]
