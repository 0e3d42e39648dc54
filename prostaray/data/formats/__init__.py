"""Scans, masks, outlines and tables as files."""
