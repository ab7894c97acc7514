"""The public HTTP service for providers' webhooks and for unsubscribe links. It only verifies and stores."""
