"""MLflow tracking for the driver. Calls only add to a record; a thread carries it to the store when it can."""

import json
import math
import os
import posixpath
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from numbers import Real
from pathlib import Path
from typing import Any, Self

from prostaray.evaluation.results import read_summary
from prostaray.storage.location import Location
from prostaray.tracking.model import without_passwords
from prostaray.tracking.record import PARENT, RECORD, Record, RunRecord, digest, flatten
from prostaray.tracking.store import EmbeddedStore, Store, quiet_mlflow
from prostaray.tracking.sync import MODEL, REPORT, Synchroniser

RESULT_FILES = ("config.json", "metrics.csv", "metrics.parquet", "slices.csv", "summary.json", REPORT)
PUSH_EVERY_S = 10.0
CLOSING_WAIT_S = 120.0
INTERRUPTED_WAIT_S = 5.0  # a spot machine gives little notice


class Tracker:
    """A parent run with a child for each fold and trial. Opening the same folder again continues the same runs."""

    def __init__(self, folder: Location, name: str, params: Mapping[str, Any], *, send_pictures: bool = False) -> None:
        self._folder, self._name, self._params, self._send_pictures = folder, name, params, send_pictures
        self._record_file = folder / RECORD
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._complete = self._warned = False

    def __enter__(self) -> Self:
        self._record = Record.read(self._record_file)
        self._set_unfinished("RUNNING")
        self._record.runs.setdefault(PARENT, RunRecord(name=self._name)).params.update(_as_params(self._params))
        self._save()
        self._cleanup = ExitStack()
        self._cleanup.enter_context(quiet_mlflow())
        if uri := os.environ.get("MLFLOW_TRACKING_URI"):
            store = Store(uri)
        else:
            scratch = self._cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            store = EmbeddedStore(self._record_file.parent, Path(scratch))
        self._synchroniser = Synchroniser(store, self._folder, self._send_pictures or not uri)
        self._thread = threading.Thread(target=self._keep_pushing, name="mlflow", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        interrupted = kind is not None and not issubclass(kind, Exception)
        with self._cleanup:
            self._set_unfinished("KILLED" if interrupted else "FAILED" if kind else "FINISHED")
            self._closing.set()
            try:
                self._save()
            finally:
                self._thread.join(INTERRUPTED_WAIT_S if interrupted else CLOSING_WAIT_S)
        if not self._complete:
            print("Warning: MLflow's record is incomplete. Run the same command again to complete it.", file=sys.stderr)

    def log_curve(self, fold: int | None, name: str, points: Sequence[tuple[int, float]]) -> None:
        """A step that is logged again keeps its first value. Not saved at once: checkpoints hold the curves."""
        (key,) = flatten({name: None})
        with self._lock:
            curves = self._run(fold).curves
            curves[key] = {int(step): float(value) for step, value in points} | curves.get(key, {})

    def log_metrics(self, metrics: Mapping[str, Any], fold: int | None = None) -> None:
        with self._lock:
            self._run(fold).metrics.update(_as_metrics(metrics))
        self._save()

    def log_trial(self, name: str, params: Mapping[str, Any], metrics: Mapping[str, Any]) -> None:
        trial = RunRecord(name=name, params=_as_params(params), metrics=_as_metrics(metrics), status="FINISHED")
        with self._lock:
            self._record.runs[f"trial {digest(name, trial.params)}"] = trial
        self._save()

    def log_results(self) -> None:
        """The folder's configuration and results as artifacts, and the summary's means as metrics."""
        files = [self._folder / name for name in RESULT_FILES]
        digests = {file.name: digest(file.read_bytes()) for file in files if file.exists()}
        with self._lock:
            self._run(None).artifacts.update(digests)
        self.log_metrics(_summary_metrics(read_summary(self._folder)))

    def log_model(self, model_folder: Location) -> None:
        contents = digest(*(file.read_bytes() for file in model_folder.files()))
        inside = str(model_folder).startswith(f"{self._folder}/")
        with self._lock:
            self._record.model = (
                posixpath.relpath(model_folder.path, self._folder.path) if inside else str(model_folder)
            )
            self._run(None).artifacts[MODEL] = contents
        self._save()

    def _run(self, fold: int | None) -> RunRecord:
        if fold is None:
            return self._record.runs[PARENT]
        return self._record.runs.setdefault(f"fold {fold}", RunRecord(name=f"fold {fold}", params={"fold": str(fold)}))

    def _set_unfinished(self, status: str) -> None:
        with self._lock:
            for run in self._record.runs.values():
                if run.status != "FINISHED":
                    run.status = status

    def _save(self) -> None:
        with self._lock:
            self._record_file.write_text(self._record.model_dump_json())

    def _keep_pushing(self) -> None:
        while not self._closing.is_set():
            self._push()
            self._closing.wait(PUSH_EVERY_S)
        self._complete = self._push()

    def _push(self) -> bool:
        with self._lock:
            record = self._record.model_copy(deep=True)
        try:
            self._synchroniser.push(record)
        except Exception as error:  # whatever is wrong with the store, the work goes on
            if not self._warned:
                reason = without_passwords(error)
                print(
                    f"Warning: cannot log to MLflow; the work goes on and its record is kept. {reason}", file=sys.stderr
                )
            self._warned = True
            return False
        self._warned = False
        return True


def _as_params(params: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else json.dumps(value, default=str)
        for key, value in flatten(params).items()
    }


def _as_metrics(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {
        key: float(value) for key, value in flatten(metrics).items() if isinstance(value, Real) and math.isfinite(value)
    }


def _summary_metrics(summary: Mapping[str, Any]) -> dict[str, Any]:
    groups = {
        name: {
            region: {metric: each["mean"] for metric, each in row.items()} for region, row in group["regions"].items()
        }
        | {count: group[count] for count in ("cases", "missed", "needs_review")}
        for name, group in summary["groups"].items()
    }
    methods = summary.get("ultrasound", {}).get("methods", {})
    return summary["headline"] | groups | {"by image": {method: rows.get("all") for method, rows in methods.items()}}
