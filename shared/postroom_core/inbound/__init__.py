"""Webhook posts: how they are verified, stored and read, and what follows from the bounces in them."""
