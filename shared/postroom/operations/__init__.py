"""What operators do, each with its permission and its audit entry. The API, console and command line call these."""
