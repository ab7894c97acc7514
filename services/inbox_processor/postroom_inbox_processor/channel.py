from postroom_inbox_processor.service import WebhookInboxChannel

InboxChannel = WebhookInboxChannel  # moved
