"""Status events: what Postroom tells other systems."""
