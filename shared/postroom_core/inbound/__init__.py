"""What comes back: stored webhook posts and the reports in them."""
