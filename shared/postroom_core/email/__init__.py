"""What two or more services need to know about mail."""
