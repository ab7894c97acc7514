"""The postroom command and the local stack."""
