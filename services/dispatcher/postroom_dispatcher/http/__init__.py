"""The one HTTP client for mail vendors, push services and endpoints, with its transports and access tokens."""
