"""Staff, who sign in to the console at the company's identity provider and get their rights from their groups."""
