"""Prostate segmentation for MR and ultrasound. Research software, not a medical device."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prostaray.jobs.loaded_model import LoadedModel

__version__ = "0.2.0"

# Ray and MLflow read these when they are imported. A value that the user set stands.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("RAY_USAGE_STATS_REPORT_URL", "disabled://")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")


def load(model: "str | os.PathLike[str] | None" = None) -> "LoadedModel":
    """Open a run folder, a model file or an MLflow address. Without one, the packaged MR model."""
    from prostaray.jobs.loaded_model import LoadedModel, open_model

    return LoadedModel(open_model(None if model is None else os.fspath(model)))
