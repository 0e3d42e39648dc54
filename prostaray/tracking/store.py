"""The store that MLFLOW_TRACKING_URI names, or else one embedded in the run folder."""

import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote

from mlflow import MlflowClient
from sqlalchemy import URL, make_url

from prostaray.library_settings import environment
from prostaray.storage.location import Location

# MLflow takes these only from the environment. A value that the user set stands.
SETTINGS = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # its own seven take minutes, and can create a run twice
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",  # no file stays open between calls
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",  # it would copy the working directory's project files into a model
}
EMBEDDED_ARTIFACTS = "/mlflow/artifacts/"


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """Keeps MLflow from printing, and from waiting minutes for a server."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("mlflow", "alembic"))}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        with environment({name: os.environ.get(name, value) for name, value in SETTINGS.items()}):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


class Store:
    """A folder's store. SQLite needs a local file, so one inside an object store is copied to `scratch`."""

    def __init__(self, folder: Location, scratch: str) -> None:
        self.uri = os.environ.get("MLFLOW_TRACKING_URI")
        self._database, self._artifacts = folder / "mlflow/mlflow.db", folder / "mlflow/artifacts"
        self._local = Path(self._database.path) if folder.is_local else Path(scratch, "mlflow.db")

    @cached_property
    def client(self) -> MlflowClient:
        """Opens the store, and makes an embedded one if there is none."""
        if not (self.uri or self._database.exists()):
            self._database.write_bytes(_empty_database())
        if not (self.uri or self._database.is_local):
            self._local.write_bytes(self._database.read_bytes())
        return MlflowClient(self.uri or sqlite_uri(self._local))

    def experiment_id(self) -> str:
        """Finds or makes the experiment. MLflow cannot change where artifacts go, so a moved folder gets a new one."""
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "prostaray"
        if found := self.client.get_experiment_by_name(name):
            if self.uri or Location.parse(unquote(found.artifact_location)).identity == self._artifacts.identity:
                return found.experiment_id
            self.client.rename_experiment(found.experiment_id, f"{name}, before move {found.experiment_id}")
        if not self.uri:
            root = Path(self._artifacts.path).as_uri() if self._artifacts.is_local else str(self._artifacts)
            return self.client.create_experiment(name, root)
        # A server has its own place for artifacts. For a bare SQLite file MLflow would take the working directory.
        database = sqlite_file(self.uri)
        return self.client.create_experiment(name, database.with_name("mlartifacts").as_uri() if database else None)

    def put(self, files: Location, address: str, upload: Callable[[str], object]) -> None:
        """Copies a folder's files to an artifact address; `upload` is MLflow's way there."""
        if self.uri:
            upload(files.path)
            return
        # Not through MLflow, which would need each cloud's own client library and would not write atomically.
        for file in files.files():
            target = self._artifacts / (address.rpartition(EMBEDDED_ARTIFACTS)[2] + file.path.removeprefix(files.path))
            target.write_bytes(file.read_bytes())

    def save(self) -> None:
        """Ends a round of changes."""
        if not (self.uri or self._database.is_local):
            self._database.write_bytes(self._local.read_bytes())


def sqlite_uri(file: Path) -> str:
    """The tracking address of a SQLite file."""
    return URL.create("sqlite", database=str(file)).render_as_string()


def sqlite_file(uri: str) -> Path | None:
    """The file of a tracking address, if it is SQLite's."""
    return Path(make_url(uri).database or "").absolute() if uri.startswith("sqlite:") else None


def without_passwords(error: Exception) -> str:
    """MLflow's message, which may quote the server's address."""
    return re.sub(r"://[^/\s]*@", "://", str(error))[:300]


@cache
def _empty_database() -> bytes:
    """Made aside, because MLflow's migrations take seconds and a store that is killed among them never opens again."""
    with tempfile.TemporaryDirectory() as folder:
        MlflowClient(sqlite_uri(file := Path(folder, "mlflow.db"))).search_experiments()
        return file.read_bytes()
