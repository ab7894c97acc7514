"""Adds the provider kind `acme`. Keep this file empty, so that each service imports only the module that it needs."""
