"""The fan-out, digests, and the channels that carry notifications to people."""
