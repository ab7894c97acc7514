"""The routes for notifications, users and their inboxes."""

from fastapi import FastAPI

from postroom_api.notifications import in_app, notifications, users
from postroom_api.notifications.cross_origin import CrossOriginInboxes
from postroom_api.notifications.streams import Streams


def add_notifications(api: FastAPI) -> None:
    """Call it after `explain_errors`, so that a page on another origin can read errors too."""
    api.state.streams = Streams(api.state.backend.runtime)
    for router in (notifications.router, users.router, users.owners_router, in_app.router):
        api.include_router(router, prefix="/v1")
    api.add_middleware(CrossOriginInboxes)
