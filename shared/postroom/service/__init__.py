"""What every running service needs."""
