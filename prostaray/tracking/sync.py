"""Bring an MLflow store up to date with a folder. Only what it lacks is sent, so this can be cut off and repeated."""

import json
import tempfile
import time
from functools import partial

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, LoggedModelStatus, Metric, Param, Run, RunTag

from prostaray.storage.hashes import digest
from prostaray.storage.location import Location
from prostaray.tracking import IDENTITY
from prostaray.tracking.contents import PARENT, Contents, contents_of
from prostaray.tracking.model import save_model
from prostaray.tracking.privacy import shareable
from prostaray.tracking.store import Store

RECORD_TAG, PART_TAG, DIGEST_TAG = "prostaray.record", "prostaray.part", "prostaray.digest"
RESULT_FILES = ("config.json", "metrics.csv", "metrics.parquet", "slices.csv", "summary.json", "report.html")


def synchronise(folder: Location, store: Store, status: str, send_pictures: bool) -> None:
    """`status` is that of an unfinished folder's runs. All figures and statuses go before any artifact."""
    (wanted, finished), identity = contents_of(folder), json.loads((folder / IDENTITY).read_bytes())["id"]
    client, experiment_id = store.client, store.experiment_id()
    try:
        found = client.search_runs([experiment_id], f"tags.`{RECORD_TAG}` = '{identity}'", max_results=50_000)
        runs = {run.data.tags[PART_TAG]: run for run in found}
        for part, contents in wanted.items():
            if part not in runs:
                parent = {} if part == PARENT else {"mlflow.parentRunId": runs[PARENT].info.run_id}
                tags = {RECORD_TAG: identity, PART_TAG: part, **parent}
                runs[part] = client.create_run(experiment_id, tags=tags, run_name=contents.name)
            _update(client, runs[part], contents, "FINISHED" if finished else status)
        if finished:
            _send_files(store, runs[PARENT], folder, send_pictures or not store.uri)
            if (folder / "model").files():
                _send_model(store, runs[PARENT], folder / "model")
    finally:
        store.save()


def _update(client: MlflowClient, run: Run, contents: Contents, status: str) -> None:
    held, run_id, now_ms = run.data, run.info.run_id, int(time.time() * 1000)
    metrics = [
        Metric(key, value, now_ms, 0) for key, value in contents.metrics.items() if held.metrics.get(key) != value
    ]
    for key, points in contents.curves.items():
        if held.metrics.get(key) != points[-1][1]:
            steps = {metric.step for metric in client.get_metric_history(run_id, key)}
            metrics += [Metric(key, value, now_ms, step) for step, value in points if step not in steps]
    params = [Param(key, value) for key, value in contents.params.items() if key not in held.params]
    # MLflow never changes a parameter.
    tags = [
        RunTag(f"changed.{key}", value)
        for key, value in contents.params.items()
        if held.tags.get(f"changed.{key}", held.params.get(key, value)) != value
    ]
    client.log_batch(run_id, metrics, params, tags, synchronous=True)
    if run.info.status != status:
        (client.update_run if status == "RUNNING" else client.set_terminated)(run_id, status)


def _send_files(store: Store, run: Run, folder: Location, with_pictures: bool) -> None:
    for name in RESULT_FILES if with_pictures else RESULT_FILES[:-1]:
        content = shareable(folder / name) if (folder / name).exists() else None
        if content and run.data.tags.get(f"{DIGEST_TAG}.{name}") != digest(content):
            with tempfile.TemporaryDirectory() as files:
                (Location.parse(files) / name).write_bytes(content)
                store.put(
                    Location.parse(files), run.info.artifact_uri, partial(store.client.log_artifacts, run.info.run_id)
                )
            store.client.set_tag(run.info.run_id, f"{DIGEST_TAG}.{name}", digest(content), synchronous=True)


def _send_model(store: Store, run: Run, source: Location) -> None:
    """A changed model is a new logged model, so a version that was registered from the old one stays as it is."""
    client, run_id, own = store.client, run.info.run_id, digest(*(file.read_bytes() for file in source.files()))
    if run.data.tags.get(f"{DIGEST_TAG}.model") == own:
        return
    newest_first = client.search_logged_models([run.info.experiment_id], f"source_run_id = '{run_id}'")
    if newest_first and newest_first[0].tags.get(DIGEST_TAG) == own:
        model = newest_first[0]
    else:
        model = client.create_logged_model(run.info.experiment_id, "model", run_id, tags={DIGEST_TAG: own})
    with tempfile.TemporaryDirectory() as scratch:
        save_model(source, files := Location.parse(scratch) / "model")
        store.put(files, model.artifact_location, partial(client.log_model_artifacts, model.model_id))
    client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
    outputs = held.model_outputs if (held := client.get_run(run_id).outputs) else []
    if all(output.model_id != model.model_id for output in outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=len(outputs))])
    client.set_tag(run_id, f"{DIGEST_TAG}.model", own, synchronous=True)
