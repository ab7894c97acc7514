"""A module for each provider that posts events: it proves that a post is theirs."""
