"""What is stored: run folders, checkpoints, models, summaries and the record of each result."""
