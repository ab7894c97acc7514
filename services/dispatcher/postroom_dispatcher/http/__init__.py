"""HTTP calls to vendors and endpoints."""
