"""The channels that the dispatcher runs on the delivery engine."""
