"""Mail as a channel of the delivery engine."""
