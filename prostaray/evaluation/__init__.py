"""Scores, summaries, statistics and the report."""
