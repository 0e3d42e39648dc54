"""Train a run, or tune a finished one: the settings, the cluster, the checks, the lock, and the method's steps."""

import platform
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Unpack

import psutil

from prostaray import __version__
from prostaray.data.cases import Case
from prostaray.data.options import Reading, ReadOptions
from prostaray.distributed import in_ray_job
from prostaray.distributed.capacity import capacity, driver_is_on_head
from prostaray.distributed.cluster import connected
from prostaray.distributed.placement import place
from prostaray.errors import InputError
from prostaray.jobs.cases import as_named_in, for_reporting, parse_columns, valid_cases
from prostaray.jobs.loaded_model import LoadedModel, open_model, with_channels_of
from prostaray.jobs.train.cohort import Cohort, read_cohort
from prostaray.jobs.train.run import Run
from prostaray.jobs.train.steps import Calibration, Steps
from prostaray.models.methods import method_named
from prostaray.models.settings import Preset
from prostaray.models.specification import Specification
from prostaray.progress import listed, say
from prostaray.runs import format_1
from prostaray.runs.config import Objective, RunSettings, changed, resolve
from prostaray.runs.model_files import Model, load_model
from prostaray.runs.run_folder import DataRecord, RunFolder, RunRecord
from prostaray.runs.stored import kind_of
from prostaray.runs.summary import Summary, read_summary
from prostaray.storage.hashes import digest
from prostaray.storage.location import Address, Location
from prostaray.storage.locks import locked
from prostaray.tracking.background import tracking

LIBRARIES = ("torch", "ray", "numpy", "scipy", "SimpleITK", "mlflow")
NETWORK_DISKS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "fuse")


def train(
    method: str,
    data: Address,
    out: Address,
    *,
    preset: Preset | None = None,
    config: Address | None = None,
    set: Mapping[str, Any] | Sequence[str] = (),
    from_: Address | LoadedModel | None = None,
    address: str | None = None,
    group_by: str | Sequence[str] = (),
    surface_tolerance_mm: float | None = None,
    **reading: Unpack[Reading],
) -> Summary:
    """Trains cross-validated models into the folder `out`, and reports on them. The same call again goes on with it.

    `set` changes settings, as in {"seed": 1}. `from_` is a model to fine-tune, or "packaged".
    """
    folder, options, chosen = RunFolder(Location.parse(out)), ReadOptions.of(**reading), method_named(method)
    cases = valid_cases(Location.parse(data), options)
    source = open_model(None if from_ == "packaged" else from_) if from_ else None

    if source and source.specification.channels[1:] and options.channels is None:
        cases = [with_channels_of(source, case) for case in cases]

    def settings_of(preset: Preset, extended: bool = False, stored: RunRecord | None = None) -> RunSettings:
        begun = _of_another_release(folder, stored, method, preset)
        settings = resolve(chosen, preset, config, set, source.settings if source else None, extended, begun)
        if surface_tolerance_mm is not None:
            settings = changed(settings, [("surface_tolerance_mm", surface_tolerance_mm)])
        return replace(settings, group_by=parse_columns(group_by or settings.group_by))

    # What can be refused without Ray is refused first.
    settings = settings_of(preset or "cpu")
    for_reporting(cases, settings.group_by)
    with ExitStack() as stack:
        stored = folder.read_record()
        require_lock = stack.enter_context(locked(folder.location)) if stored else None
        stack.enter_context(connected(address))
        require_lasting(folder.location)
        offered = capacity(settings.cluster)
        if offered.gpu_problem and not (offered.gpus or settings.cluster.use_gpus):
            say(f"Training on the CPU, since torch cannot use the GPU: {offered.gpu_problem}.")
        by_hardware: Preset = "gpu" if offered.gpus and settings.cluster.use_gpus is not False else "cpu"
        settings = settings_of(preset := preset or (stored.preset if stored else by_hardware), stored=stored)
        place(settings.folds, settings.cluster, offered)
        earlier = stored if stored and stored.method == method and _has_begun(folder, stored) else source
        specification = earlier.specification if earlier else chosen.specification()
        cohort = read_cohort(_as_split(cases, stored), settings, specification)
        cohort = cohort.inheriting(source, settings, specification) if source else cohort
        specification = _steps_type(method).specification(specification, settings.model, cohort)
        settings = settings_of(
            preset,
            extended=bool(source and _outputs_and_inputs(specification) - _outputs_and_inputs(source.specification)),
            stored=stored,
        )
        record = RunRecord(
            method=method,
            settings=settings,
            specification=specification,
            preset=preset,
            source=source.fingerprint if source else None,
            source_name=_source_name(from_, source) if source else None,
            warnings=_warnings(cohort, source, specification),
            versions={"prostaray": __version__, "python": platform.python_version()}
            | {n: version(n) for n in LIBRARIES},
            data=_data_record(Location.parse(data), options, cohort),
        )
        require_lock = require_lock or stack.enter_context(locked(folder.location))
        if (stored := folder.read_record()) and _has_begun(folder, stored):
            if source and stored.source == format_1.fingerprint(method, source.settings, source.weights_bytes()):
                stored.source = record.source
            folder.require_same(stored, record)
            if stored.finished and settings.group_by != stored.settings.group_by:
                say("The report keeps its groups. For others, run `evaluate` on the run's predictions.")
                settings = replace(settings, group_by=stored.settings.group_by)
            record = stored.model_copy(update={"settings": settings})
            say(f"{folder.location} is finished already." if stored.finished else f"Going on with {folder.location}.")
        if not record.finished and offered != capacity(settings.cluster, autoscaled=False):
            say("The autoscaler will start machines, which can take minutes. `ray status` shows what it waits for.")
        folder.location.delete_partial_files()
        folder.write_record(record)
        steps = _steps(Run(folder, record, settings, cohort, require_lock, folder.cache))
        with tracking(folder.location, settings.send_pictures):
            if not record.finished:
                model = steps.fit(source)
                calibration = steps.calibrate(model) if steps.calibrates_when_trained else Calibration(model)
                steps.publish(calibration, steps.score(calibration), source)
    return read_summary(folder.location)


def tune(
    run: Address,
    *,
    objective: Objective | None = None,
    trials: int | None = None,
    confidence: float | None = None,
    data: Address | None = None,
    address: str | None = None,
) -> Summary:
    """Searches a finished run's thresholds or adaptation again, and updates its model, masks and report."""
    folder = RunFolder(Location.parse(run))
    record = folder.read_record() if kind_of(folder.location) == "run" else None
    if not record or not record.finished:
        raise InputError(f"{folder.location} is not a finished run. Finish it with `prostaray train` first.")
    given = {"tuning.objective": objective, "tuning.trials": trials, "tuning.confidence": confidence}
    settings = changed(record.settings, [(key, value) for key, value in given.items() if value is not None])
    place = Location.parse(data or record.data.address)
    cases = _as_split(valid_cases(place, record.data.options), record)
    cases = [with_channels_of(record, case) for case in cases]
    with locked(folder.location) as require_lock, connected(address):
        cohort = read_cohort(cases, settings, record.specification)
        folder.require_same(
            record, record.model_copy(update={"data": _data_record(place, record.data.options, cohort)})
        )
        steps = _steps(Run(folder, record, settings, cohort, require_lock, cache=None))
        with tracking(folder.location, settings.send_pictures):
            calibration = steps.calibrate(load_model(folder.model))
            steps.publish(calibration, steps.score(calibration))
    return read_summary(folder.location)


def _source_name(given: object, source: Model) -> str:
    """Without the folders above it, as the report may be shared."""
    name = (
        "the packaged model" if given == "packaged" else Path(given).name if isinstance(given, Address) else "a model"
    )
    return f"{name} ({source.fingerprint})"


def _steps(run: Run) -> Steps:
    for warning in run.record.warnings:
        say(f"Warning: {warning}")
    return _steps_type(run.record.method)(run)


def _steps_type(method: str) -> type[Steps]:
    return resolve_name(f"prostaray.jobs.train.{method}:MethodSteps")


def _outputs_and_inputs(specification: Specification) -> frozenset[str]:
    return frozenset([*(own.name for own in specification.structures), *specification.channels[1:]])


def _has_begun(folder: RunFolder, record: RunRecord) -> bool:
    """A run that was refused before its first checkpoint holds nothing, and must not stand in the way of the cure."""
    return record.finished or bool(folder.checkpoints.folder.files())


def _of_another_release(folder: RunFolder, stored: RunRecord | None, method: str, preset: Preset) -> Any:
    """The method's settings, if another release began this run. Its command must still go on with it."""
    if stored and (stored.method, stored.preset) == (method, preset) and _has_begun(folder, stored):
        return stored.settings.model if stored.versions["prostaray"] != __version__ else None
    return None


def _as_split(cases: list[Case], record: RunRecord | None) -> list[Case]:
    """Release 0.1.0 knew patients by the `subject` column alone. Its runs keep their folds."""
    cases = as_named_in(record, cases) if record else cases
    if not (record and record.versions["prostaray"] == "0.1.0"):
        return cases
    if any(name != case.subject for name, case in record.data.cases.items()):
        return cases
    if repeats := [case.name for case in cases if case.subject != case.name]:
        say(f"Warning: this run took further scans of a patient for other patients: {listed(repeats)}. Train it anew.")
    return [replace(case, subject=case.name) for case in cases]


def _data_record(data: Location, options: ReadOptions, cohort: Cohort) -> DataRecord:
    cases = cohort.records()
    fingerprint = digest({name: case.model_dump() for name, case in cases.items()})
    return DataRecord(address=data.address, options=options, fingerprint=fingerprint, cases=cases)


def _warnings(cohort: Cohort, source: Model | None, specification: Specification) -> list[str]:
    seen = [case.name for case, facts in cohort if source and facts.image_digest in source.trained_on]
    texts = {
        "The model that is fine-tuned was trained on {}, so their scores are optimistic.": seen,
        "No case labels {}, so these are learned from the source model's own masks, and not scored.": [
            one.name for one in cohort.inherited.structures
        ],
        "The new model lacks {}, as these cases have no labels or images to keep that up with.": sorted(
            _outputs_and_inputs(source.specification) - _outputs_and_inputs(specification) if source else ()
        ),
    }
    return [text.format(", ".join(names)) for text, names in texts.items() if names]


def require_lasting(out: Location) -> None:
    """Refuses an output folder that would go with a Ray job or its node."""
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
