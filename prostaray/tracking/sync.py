"""Brings an MLflow store up to a record. It sends only what the store lacks, so it can be cut off and repeated."""

import os
import tempfile
import time
from functools import partial
from pathlib import Path

from mlflow.entities import LoggedModelOutput, LoggedModelStatus, Metric, Param, RunTag
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from prostaray.storage.location import Location
from prostaray.tracking.model import save_model
from prostaray.tracking.privacy import shareable
from prostaray.tracking.record import PARENT, Record, RunRecord
from prostaray.tracking.store import Store

RECORD_TAG, PART_TAG, DIGEST_TAG = "prostaray.record", "prostaray.part", "prostaray.digest"
MODEL, REPORT = "model", "report.html"
LONGEST_PARAM = 6000


class Synchroniser:
    def __init__(self, store: Store, folder: Location, send_pictures: bool) -> None:
        self._store, self._folder, self._send_pictures = store, folder, send_pictures
        self._experiment_id = ""
        self._run_ids: dict[str, str] = {}
        self._sent: dict[str, RunRecord] = {}

    def push(self, record: Record) -> None:
        changed = {part: run for part, run in record.runs.items() if self._sent.get(part) != run}
        if not changed:
            return
        try:
            if not self._run_ids:
                self._find_runs(record.id)
            for part, run in changed.items():
                if part not in self._run_ids:
                    self._create_run(record.id, part, run.name)
                self._update_run(part, run, record.model)
                self._sent[part] = run
            self._store.save()
        except Exception:
            # A request that failed may have arrived all the same: ask the store next time.
            self._run_ids, self._sent = {}, {}
            raise

    def _find_runs(self, record_id: str) -> None:
        client = self._store.client
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "prostaray"
        found = client.get_experiment_by_name(name)
        self._experiment_id = (
            found.experiment_id if found else client.create_experiment(name, self._store.artifact_root)
        )
        runs = client.search_runs([self._experiment_id], f"tags.`{RECORD_TAG}` = '{record_id}'", max_results=50_000)
        self._run_ids = {run.data.tags[PART_TAG]: run.info.run_id for run in runs}

    def _create_run(self, record_id: str, part: str, name: str) -> None:
        tags = {RECORD_TAG: record_id, PART_TAG: part}
        if part != PARENT:
            tags[MLFLOW_PARENT_RUN_ID] = self._run_ids[PARENT]
        self._run_ids[part] = self._store.client.create_run(self._experiment_id, tags=tags, run_name=name).info.run_id

    def _update_run(self, part: str, run: RunRecord, model_folder: str) -> None:
        client, run_id = self._store.client, self._run_ids[part]
        held = client.get_run(run_id)
        now_ms = int(time.time() * 1000)

        metrics = [
            Metric(key, value, now_ms, 0) for key, value in run.metrics.items() if held.data.metrics.get(key) != value
        ]
        for key, points in run.curves.items():
            if part in self._sent:
                steps = set(self._sent[part].curves.get(key, ()))
            else:
                steps = {metric.step for metric in client.get_metric_history(run_id, key)}
            metrics += [Metric(key, value, now_ms, step) for step, value in points.items() if step not in steps]
        wanted = {key: value[:LONGEST_PARAM] for key, value in run.params.items()}
        params = [Param(key, value) for key, value in wanted.items() if key not in held.data.params]
        # MLflow never changes a parameter.
        tags = [
            RunTag(f"changed.{key}", value)
            for key, value in wanted.items()
            if held.data.tags.get(f"changed.{key}", held.data.params.get(key, value)) != value
        ]
        client.log_batch(run_id, metrics, params, tags, synchronous=True)

        for name, digest in run.artifacts.items():
            if held.data.tags.get(f"{DIGEST_TAG}.{name}") == digest or (name == REPORT and not self._send_pictures):
                continue
            if name == MODEL:
                self._send_model(run_id, self._folder / model_folder, digest)
            elif (self._folder / name).exists():
                with tempfile.TemporaryDirectory() as files:
                    Path(files, name).write_bytes(shareable(self._folder / name))
                    self._store.put(Path(files), held.info.artifact_uri, partial(client.log_artifacts, run_id))
            client.set_tag(run_id, f"{DIGEST_TAG}.{name}", digest, synchronous=True)

        if held.info.status != run.status:
            (client.update_run if run.status == "RUNNING" else client.set_terminated)(run_id, run.status)

    def _send_model(self, run_id: str, source: Location, digest: str) -> None:
        """A changed model is a new logged model, so a version that was registered from the old one stays as it is."""
        client = self._store.client
        newest_first = client.search_logged_models([self._experiment_id], f"source_run_id = '{run_id}'")
        if newest_first and newest_first[0].tags.get(DIGEST_TAG) == digest:
            model = newest_first[0]
        else:
            model = client.create_logged_model(self._experiment_id, MODEL, run_id, tags={DIGEST_TAG: digest})
        with tempfile.TemporaryDirectory() as scratch:
            files = Path(scratch, MODEL)
            save_model(source, files)
            self._store.put(files, model.artifact_location, partial(client.log_model_artifacts, model.model_id))
        client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
        held = client.get_run(run_id).outputs
        outputs = held.model_outputs if held else []
        if all(output.model_id != model.model_id for output in outputs):
            client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=len(outputs))])
