"""From tables and folders to checked cases, in folds."""
