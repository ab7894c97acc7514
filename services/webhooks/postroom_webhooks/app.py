from postroom_webhooks.service import build_app as build_app  # moved
