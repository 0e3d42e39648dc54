"""From a request to a finished run: configuration, cluster, checks, the lock, and the method's pipeline."""

import hashlib
import json
import platform
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
from pydantic import TypeAdapter

from prostaray import __version__
from prostaray.data.cases import Case, Method
from prostaray.data.cohorts.splits import assign
from prostaray.data.options import ReadOptions
from prostaray.distributed.capacity import capacity, driver_is_on_head
from prostaray.distributed.cluster import connected
from prostaray.distributed.mapping import in_ray_job
from prostaray.distributed.placement import place
from prostaray.errors import InputError
from prostaray.evaluation.results import headline_lines, read_summary
from prostaray.jobs.cases import for_reporting, parse_columns, valid_cases
from prostaray.jobs.loaded_model import open_model
from prostaray.jobs.train import config as configuration
from prostaray.jobs.train import mr as mr_pipeline
from prostaray.jobs.train import trus as trus_pipeline
from prostaray.jobs.train.cohort import Cohort, read_cohort
from prostaray.jobs.train.config import Config, MrConfig
from prostaray.jobs.train.run import Run
from prostaray.models.settings import Preset
from prostaray.progress import say
from prostaray.runs.model_files import Model, load_model
from prostaray.runs.run_folder import RunFolder
from prostaray.storage.location import Location
from prostaray.storage.locks import locked
from prostaray.tracking.tracker import Tracker

LIBRARIES = ("torch", "ray", "numpy", "scipy", "SimpleITK", "mlflow")
PACKAGED_NAME = "packaged"
NETWORK_DISKS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "fuse")


@dataclass(frozen=True)
class Request:
    method: Method
    data: str
    out: Location
    options: ReadOptions = field(default_factory=ReadOptions)
    preset: Preset | None = None
    config_file: str | None = None
    overrides: Sequence[str] = ()
    source: str | None = None
    address: str | None = None
    group_by: Sequence[str] = ()


def train_run(request: Request) -> None:
    folder, cases = RunFolder(request.out), valid_cases(Location.parse(request.data), request.options)
    source = open_model(None if request.source == PACKAGED_NAME else request.source) if request.source else None

    def resolved(preset: Preset) -> Config:
        config = configuration.resolve(request.method, preset, request.config_file, request.overrides, source)
        return replace(config, group_by=parse_columns(request.group_by or config.group_by))

    # What can be refused without Ray is refused first.
    use_gpus = resolved(request.preset or "cpu").cluster.use_gpus
    for_reporting(cases, resolved(request.preset or "cpu").group_by)
    with ExitStack() as stack:
        stored = folder.read_record()
        require_lock = stack.enter_context(locked(request.out)) if stored else None
        stack.enter_context(connected(request.address))
        require_lasting(request.out)
        offered = capacity()
        by_hardware: Preset = "gpu" if offered.gpus and use_gpus is not False else "cpu"
        preset = request.preset or (stored["preset"] if stored else by_hardware)
        config = resolved(preset)
        place(config.folds, config.cluster, offered)
        cohort = _read(cases, config)
        record = _record(request, preset, config, cohort, source)
        require_lock = require_lock or stack.enter_context(locked(request.out))
        # A run that was refused before its first checkpoint holds nothing, and must not stand in the way of the cure.
        if (stored := folder.read_record()) and (stored["finished"] or folder.checkpoints.folder.files()):
            folder.require_same(_identity(stored), _identity(record))
            record = stored | {"settings": record["settings"]}
            say(f"{request.out} is finished already." if stored["finished"] else f"Going on with {request.out}.")
        if not record["finished"] and offered != capacity(autoscaled=False):
            say("The autoscaler will start machines, which can take minutes. `ray status` shows what it waits for.")
        request.out.delete_partial_files()
        folder.write_record(record)
        _carry_out(folder, record, config, cohort, source, require_lock, retuning=False)


def tune_run(out: Location, changes: Sequence[tuple[str, Any]], data: str | None, address: str | None) -> None:
    folder = RunFolder(out)
    record = folder.read_record() if (out / "config.json").exists() else None
    if not record or not record["finished"]:
        raise InputError(f"{out} is not a finished run. Finish it with `prostaray train` first.")
    config = configuration.changed(record["method"], json.loads(json.dumps(record["settings"])), changes)
    cases = valid_cases(
        Location.parse(data or record["data"]["address"]),
        TypeAdapter(ReadOptions).validate_python(record["data"]["options"]),
    )
    with locked(out) as require_lock, connected(address):
        cohort = _read(cases, config)
        folder.require_same(record["data"]["cases"], cohort.fingerprints())
        _carry_out(folder, record, config, cohort, load_model(folder.model), require_lock, retuning=True)


def _read(cases: list[Case], config: Config) -> Cohort:
    # By name, so that a table that was only sorted anew gives the same run.
    cases = sorted(for_reporting(cases, config.group_by), key=lambda case: case.name)
    if isinstance(config, MrConfig):
        cohort = read_cohort(cases, "mr", mr_pipeline.keep)
        return replace(cohort, cases=assign(cases, config.folds, config.seed, {}))
    cohort = read_cohort(cases, "trus", trus_pipeline.keep)
    shares: Any = {"test": config.test_share, "calibration": config.calibration_share}
    return replace(cohort, cases=assign(cases, config.folds, config.seed, shares))


def _carry_out(
    folder: RunFolder,
    record: dict[str, Any],
    config: Config,
    cohort: Cohort,
    source: Model | None,
    require_lock: Callable[[], None],
    retuning: bool,
) -> None:
    for warning in record["warnings"]:
        say(f"Warning: {warning}")
    params = _identity(record)["settings"] | {"preset": record["preset"], "data": record["data"]["fingerprint"]}
    with Tracker(folder.location, f"train {record['method']}", params, send_pictures=config.send_pictures) as tracker:
        run = Run(folder, record, config, cohort, source, tracker, require_lock, retuning)
        if retuning or not record["finished"]:
            if isinstance(config, MrConfig):
                mr_pipeline.carry_out(run, config.mr)
            else:
                trus_pipeline.carry_out(run, config.trus)
        summary = read_summary(folder.location)
        for fold, figures in summary["folds"].items():
            tracker.log_metrics(figures, int(fold))
        tracker.log_results()
        tracker.log_model(folder.model)
    print("\n".join([*headline_lines(summary), f"Report: {folder.location / 'report.html'}"]))


def _record(request: Request, preset: Preset, config: Config, cohort: Cohort, source: Model | None) -> dict[str, Any]:
    cases, data = cohort.fingerprints(), Location.parse(request.data)
    seen = [name for name, case in cases.items() if source and case["image"] in source.trained_on]
    own = [case.name for case, facts in zip(cohort.cases, cohort.facts, strict=True) if facts.mask_by_model]
    warnings = {
        "The --from model was trained on {}, so their scores are optimistic.": seen,
        "The references of {} are prostaray's own unreviewed output, so their scores say nothing of accuracy.": own,
    }
    return {
        "method": request.method,
        "preset": preset,
        "settings": asdict(config),
        "from": source.fingerprint if source else None,
        "finished": False,
        "warnings": [text.format(", ".join(names)) for text, names in warnings.items() if names],
        "versions": {"prostaray": __version__, "python": platform.python_version()}
        | {n: version(n) for n in LIBRARIES},
        "trained_on_hardware": {},
        "data": {
            "address": data.address,
            "options": asdict(request.options),
            "fingerprint": hashlib.sha256(json.dumps(cases, sort_keys=True).encode()).hexdigest()[:16],
            "cases": cases,
        },
    }


def _identity(record: dict[str, Any]) -> dict[str, Any]:
    """What must be the same for a run to go on."""
    settings = {key: value for key, value in record["settings"].items() if key not in configuration.MAY_CHANGE}
    return {"method": record["method"], "from": record["from"], "settings": settings, "case": record["data"]["cases"]}


def require_lasting(out: Location) -> None:
    if not out.is_local:
        return
    cure = "Give --out an s3:// address, or an absolute path on a disk that lasts."
    working = Path.cwd()
    if in_ray_job() and "runtime_resources" in working.parts and Path(out.path).resolve().is_relative_to(working):
        raise InputError(f"{out} is inside the job's temporary working directory, which Ray deletes. {cure}")
    if in_ray_job() and not driver_is_on_head() and not _on_network_disk(out):
        raise InputError(f"This job runs on a worker node, and {out} would go when that node does. {cure}")


def _on_network_disk(location: Location) -> bool:
    mounts = [
        disk
        for disk in psutil.disk_partitions(all=True)
        if Path(location.path).resolve().is_relative_to(disk.mountpoint)
    ]
    return max(mounts, key=lambda disk: len(disk.mountpoint)).fstype.startswith(NETWORK_DISKS)
