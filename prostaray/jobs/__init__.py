"""The commands, MLflow tracking and the report."""
