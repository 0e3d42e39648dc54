"""Locations, atomic writes, locks and hashes."""
