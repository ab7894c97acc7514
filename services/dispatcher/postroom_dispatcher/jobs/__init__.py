"""Work inside the database, which sends nothing itself."""
