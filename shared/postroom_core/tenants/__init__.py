"""Tenants, which keep apart the recipients and the history of a company's products or customers."""
