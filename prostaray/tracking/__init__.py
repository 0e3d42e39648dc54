"""All of MLflow."""

import os

# MLflow reads these when it is imported. A value that the user set stands.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")

IDENTITY = "mlflow/record.json"  # holds the id that tags the folder's MLflow runs, to find them again
