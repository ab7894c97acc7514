"""Webhook posts and received mail: how they are verified, stored and read, and what follows from their bounces."""
