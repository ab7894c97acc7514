"""Everything that an operator can read or change. Each function checks the permission, and audits what it changes."""
