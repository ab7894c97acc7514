"""What operators do, shared by the API, the console and the command line.

Each operation takes the runtime and a caller, checks the caller's permission, and writes the audit entry.
"""
