"""Templates and brands: how they are defined, compiled, stored and rendered."""
