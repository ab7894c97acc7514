"""The public HTTP ingress: verifies and stores, nothing more."""
