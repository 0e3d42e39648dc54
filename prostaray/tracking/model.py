"""A model folder as an MLflow model, and back."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import mlflow
from mlflow.exceptions import MlflowException

import prostaray
from prostaray.errors import InputError
from prostaray.storage.location import Location
from prostaray.tracking.store import EMBEDDED_ARTIFACTS, quiet_mlflow, sqlite_file, without_passwords

ENSEMBLE = "ensemble"
# What segmenting needs. Not read from the package's metadata, because a Ray job runs it without installing it.
LIBRARIES = (
    "filelock",
    "mlflow",
    "numpy",
    "pyarrow",
    "pydantic",
    "safetensors",
    "scikit-image",
    "scipy",
    "SimpleITK",
    "torch",
)


def save_model(model_folder: Location, target: Location) -> None:
    """A pyfunc model with this package's source inside, so that it runs where prostaray is not installed."""
    with tempfile.TemporaryDirectory() as scratch:
        ensemble = Location.parse(scratch) / ENSEMBLE
        for file in model_folder.files():
            (ensemble / file.name).write_bytes(file.read_bytes())
        source = shutil.copytree(
            Path(prostaray.__file__).parent,
            Path(scratch, "prostaray"),
            ignore=shutil.ignore_patterns("__pycache__", "*.safetensors", ".*"),
        )
        mlflow.pyfunc.save_model(
            target.path,
            python_model=str(Path(__file__).with_name("model_code.py")),
            artifacts={ENSEMBLE: str(ensemble)},
            code_paths=[str(source)],
            pip_requirements=_requirements(),
            signature=False,  # images of any size, with their geometry, fit no tensor or column schema
        )


@contextmanager
def fetch_model(uri: str) -> Iterator[Path]:
    """The model folder inside `models:/NAME/1` or `runs:/ID/model`. Files are copied; none is run or unpickled."""
    if not (mlflow.is_tracking_uri_set() or os.environ.get("MLFLOW_REGISTRY_URI")):
        raise InputError(f"{uri} is an MLflow address. Set MLFLOW_TRACKING_URI to the server or store that holds it.")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with quiet_mlflow():
                fetched = mlflow.artifacts.download_artifacts(_as_moved(uri), dst_path=scratch)
        except (MlflowException, OSError) as error:
            raise InputError(
                f"Cannot fetch {uri}: {without_passwords(error)} Check the address and MLFLOW_TRACKING_URI."
            ) from error
        folder = Path(fetched, "artifacts", ENSEMBLE)
        if not (folder / "model.json").is_file():
            raise InputError(f"{uri} is not a prostaray model. Give runs:/RUN_ID/model or models:/NAME/VERSION.")
        yield folder


def _as_moved(uri: str) -> str:
    """MLflow stores absolute addresses, so the model of an embedded store is looked for beside that store."""
    client, (_, name, version) = mlflow.MlflowClient(), (*uri.split("/", 2), "", "")[:3]
    database = sqlite_file(client.tracking_uri)
    if not database or not (version.isdecimal() or (uri.startswith("runs:") and version == "model")):
        return uri
    if version.isdecimal():
        stored = [client.get_model_version_download_uri(name, version)]
    else:
        run = client.get_run(name).info
        stored = [
            one.artifact_location
            for one in client.search_logged_models([run.experiment_id], f"source_run_id = '{run.run_id}'")
        ]
    beside = [database.with_name("artifacts") / one.rpartition(EMBEDDED_ARTIFACTS)[2] for one in stored[:1]]
    return next((folder.as_uri() for folder in beside if folder.is_dir()), uri)


def _requirements() -> list[str]:
    """At their installed versions, less a build label such as `+cpu`, which PyPI does not serve."""
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in LIBRARIES]
