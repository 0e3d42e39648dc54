"""The default design, and its dense networks."""
