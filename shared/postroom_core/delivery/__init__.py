"""The delivery engine, shared by every channel."""
