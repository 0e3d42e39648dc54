"""Where MLflow records go: the store that MLFLOW_TRACKING_URI names, or one embedded in the run folder."""

import logging
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, cached_property
from pathlib import Path

from mlflow import MlflowClient
from sqlalchemy import URL, make_url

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
ARTIFACT_ADDRESSES = {
    "experiments": ("artifact_location",),
    "runs": ("artifact_uri",),
    "logged_models": ("artifact_location",),
    "model_versions": ("source", "storage_location"),
}


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    added = {name: value for name, value in SETTINGS.items() if name not in os.environ}
    levels = {logger: logger.level for logger in map(logging.getLogger, ("mlflow", "alembic"))}
    os.environ.update(added)
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
        for logger, level in levels.items():
            logger.setLevel(level)


class Store:
    def __init__(self, uri: str) -> None:
        self.uri = uri

    @cached_property
    def client(self) -> MlflowClient:
        return MlflowClient(self.uri)

    @property
    def artifact_root(self) -> str | None:
        """A server has its own. For a bare SQLite file MLflow would take the working directory."""
        if not self.uri.startswith("sqlite:"):
            return None
        return Path(make_url(self.uri).database or "").absolute().with_name("mlartifacts").as_uri()

    def put(self, files: Path, address: str, upload: Callable[[str], object]) -> None:
        """Copies a folder's files to an artifact address; `upload` is MLflow's way there."""
        upload(str(files))

    def save(self) -> None:
        """Ends a round of changes."""


class EmbeddedStore(Store):
    """SQLite needs a local file, so in an object store it works on a copy in `scratch`."""

    def __init__(self, home: Location, scratch: Path) -> None:
        self._database = home / "mlflow.db"
        self._artifacts = home / "artifacts"
        self._local = Path(self._database.path) if home.is_local else scratch / "mlflow.db"
        super().__init__(sqlite_uri(self._local))

    @cached_property
    def client(self) -> MlflowClient:
        if not self._database.exists():
            self._database.write_bytes(_empty_database())
        if not self._database.is_local:
            self._local.write_bytes(self._database.read_bytes())
        client = MlflowClient(self.uri)
        self._follow_move()
        return client

    @property
    def artifact_root(self) -> str:
        return Path(self._artifacts.path).as_uri() if self._artifacts.is_local else str(self._artifacts)

    def put(self, files: Path, address: str, upload: Callable[[str], object]) -> None:
        # Not through MLflow, which would need each cloud's own client library and would not write atomically.
        target = self._artifacts / address.removeprefix(self.artifact_root).lstrip("/")
        for file in Location(str(files)).files():
            (target / Path(file.path).relative_to(files).as_posix()).write_bytes(file.read_bytes())

    def save(self) -> None:
        if not self._database.is_local:
            self._database.write_bytes(self._local.read_bytes())

    def _follow_move(self) -> None:
        """MLflow keeps absolute artifact addresses and has no call to change them."""
        with closing(sqlite3.connect(self._local)) as database, database:
            roots = (
                "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE '%/mlflow/artifacts'"
            )
            for (old,) in database.execute(roots).fetchall():
                for table, columns in ARTIFACT_ADDRESSES.items() if old != self.artifact_root else ():
                    changes = ", ".join(f"{column} = replace({column}, :old, :new)" for column in columns)
                    database.execute(f"UPDATE {table} SET {changes}", {"old": old, "new": self.artifact_root})


def sqlite_uri(file: Path) -> str:
    return URL.create("sqlite", database=str(file)).render_as_string()


@cache
def _empty_database() -> bytes:
    """Made aside, because MLflow's migrations take seconds and a store that is killed among them never opens again."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "mlflow.db")
        MlflowClient(sqlite_uri(file)).search_experiments()
        return file.read_bytes()
