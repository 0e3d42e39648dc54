"""From scans to result files."""
