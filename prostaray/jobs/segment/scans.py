"""Segment one scan from file to file. This is what runs on a worker."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from prostaray.data.formats.scans import Scan
from prostaray.data.names import MAP_ENDINGS
from prostaray.errors import InputError
from prostaray.jobs.loaded_model import open_for, with_series_reason
from prostaray.jobs.segment.earlier import earlier_record, series_digest
from prostaray.jobs.segment.files import (
    Source,
    deliver,
    entries,
    files_to_follow,
    outdated_files,
    present_files,
    render,
    require_replaceable,
)
from prostaray.jobs.segment.for_review import keep_for_review
from prostaray.jobs.segment.targets import Target
from prostaray.jobs.segment.unchanged import inputs_mark, unchanged_result
from prostaray.jobs.selection import DICOM_KINDS, Content
from prostaray.models.segmentation import Segmentation
from prostaray.runs.results.corrections import Current, current, mask_digests, measures, rounded, with_outputs
from prostaray.runs.results.records import Record, Result, SliceResult, StoredGrid
from prostaray.runs.results.scan_place import ScanPlace
from prostaray.storage.hashes import digest
from prostaray.storage.locks import exclusive

if TYPE_CHECKING:
    from prostaray.runs.model_files import Model


@dataclass(frozen=True, eq=False)
class _Opened:
    """A scan, with what the output folder holds of it."""

    target: Target
    scan: Scan
    digest: str
    mark: str  # of its files, from before they were read
    earlier: Record | None
    now: Current | None

    @property
    def files(self) -> dict[str, Content]:
        """The files asked for, and those of earlier commands, which must not be left to show another mask."""
        return (present_files(self.now) if self.now else {}) | self.target.files

    @property
    def is_same_scan(self) -> bool:
        """Whether the earlier result is of these voxels, in this place."""
        if not (self.earlier and self.earlier.image_digest == self.digest):
            return False
        grids = StoredGrid.of(self.scan.stored_grid), StoredGrid.of(self.scan.image.grid)
        same_series = not self.earlier.job or self.earlier.series_digest == series_digest(self.scan)
        return same_series and (self.earlier.file_grid, self.earlier.true_grid) == grids

    def has(self, name: str) -> bool:
        return bool(self.now and self.now.states.get(name, "missing") != "missing")

    def outdated(self, digests: Mapping[str, str], job: str) -> dict[str, Content]:
        """The files that do not show these masks, or this job's maps."""
        return outdated_files(self.now, self.files, digests, job) if self.now and self.is_same_scan else self.files


@dataclass(frozen=True)
class SegmentScan:
    """Segments a target's scan, unless its result is there already."""

    model: "Model"

    def __call__(self, target: Target) -> Result:
        """Nothing that goes wrong is raised: it is the result's error."""
        with ExitStack() as lock:
            try:
                lock.enter_context(exclusive(target.slot.place))
            except OSError as error:
                problem = InputError(f"Cannot write in {target.folder}: {error.strerror}. Choose another --out.")
                return self._failure(target, problem)
            try:
                mark = inputs_mark(target.case, self.model.fingerprint, len(self.model.specification.channels) > 1)
                return unchanged_result(target, mark) or self._segment(self._open(target, mark))
            except Exception as error:
                return self._failure(target, error)

    def _open(self, target: Target, mark: str) -> _Opened:
        case = target.case
        scan = open_for(self.model, case)
        if scan.series is None and any(content.kind in DICOM_KINDS for content in target.files.values()):
            raise InputError(
                f"An RTSTRUCT or SEG refers to its DICOM series, and {case.image} is not DICOM. "
                "Give the series itself, or choose another --format."
            )
        earlier = earlier_record(target, scan, image_digest := scan.image.digest())
        now = current(target.slot, earlier) if earlier else None
        return _Opened(target, scan, image_digest, mark, earlier, now)

    def _segment(self, one: _Opened) -> Result:
        image, position_mm = one.scan.image, one.target.case.position_mm
        inputs = [(one.digest, position_mm, dict(StoredGrid.of(image.grid)))]
        job = digest(self.model.fingerprint, inputs, [image.layer_digests()])
        if not _needs_the_model(one, job):
            return self._keep(one)
        (result,) = self.model.segmenter.segment([image], None if position_mm is None else [position_mm], maps=True)
        return self._write_new(one, result, job)

    def _keep(self, one: _Opened) -> Result:
        """Leaves the result as it is. The other formats of a reviewed mask follow it."""
        assert one.earlier and one.now
        now, record = one.now, one.earlier.model_copy(deep=True)
        if now.result.error and "changed" in now.states.values():
            raise InputError(now.result.error)
        record.result.input, record.result.case = one.target.key
        record.result.status, record.result.error = "skipped", None
        if not now.is_reviewed:
            return self._write(one, record, {}, None)
        if not one.is_same_scan:
            raise InputError(
                f"{now.result.output} was {now.result.review} for an earlier state of {one.target.case.image}, and is "
                "left alone. Choose another --out, or move it away."
            )
        for name, content in one.target.files.items():
            if one.has(name) and record.files[name].structures != content.structures:
                raise InputError(
                    f"{one.target.folder / name} holds {', '.join(record.files[name].structures)} of a "
                    f"{now.result.review} result, and is left alone. For other structures, choose another --out."
                )
        files = files_to_follow(now, one.files)
        source = Source(now.saved.masks, record.main_structure, drawn_by=now.drawn_by) if files else None
        return self._write(one, record, files, source)

    def _write_new(self, one: _Opened, segmentation: Segmentation, job: str) -> Result:
        scan, earlier, masks = one.scan, one.earlier, segmentation.mask.by_structure()
        record = Record(
            result=self._result(one, with_series_reason(segmentation, self.model, scan)),
            files=earlier.model_copy(deep=True).files if earlier else {},
            job=job,
            mask_digests=mask_digests(masks),
            image_digest=one.digest,
            series_digest=series_digest(scan),
            channel=one.target.case.channel,
            file_grid=StoredGrid.of(scan.stored_grid),
            true_grid=StoredGrid.of(scan.image.grid),
            named_by_user=one.target.named_by_user,
            main_structure=self.model.specification.main_structure,
            structures=self.model.specification.structures,
        )
        files = one.outdated(record.mask_digests, job)
        for name in files:
            require_replaceable(one.target.folder / name, earlier)
        if earlier and not (files or earlier.job):
            record.result.status = "skipped"  # format 1 could not tell that nothing has changed
        maps = dict(zip(MAP_ENDINGS, (segmentation.probability, segmentation.certainty), strict=True))
        return self._write(one, record, files, Source(masks, record.main_structure, maps), segmentation)

    def _write(
        self,
        one: _Opened,
        record: Record,
        files: dict[str, Content],
        source: Source | None,
        new: Segmentation | None = None,
    ) -> Result:
        """Makes `files` from `source`, stores the record, and says what became of the earlier files."""
        target, folder, edited = one.target, one.target.folder, bool(one.now and one.now.drawn_by == "corrected")
        contents, errors = render(files, folder, one.scan, source) if source else ({}, {})
        failure = " ".join(dict.fromkeys(message for name, message in errors.items() if name in target.files))
        if failure and not any(name in contents or name not in files for name in target.files):
            raise InputError(failure)
        made = entries(files, contents, source, record.job) if source else {}
        record.files = {name: own for name, own in record.files.items() if one.has(name) and name not in errors} | made
        failed = {"status": "failed", "error": f"{target.case.image}: {failure}"} if failure else {}
        if one.earlier is None:
            record.result = record.result.model_copy(update=failed)
        series = one.scan.series
        record.scan = ScanPlace.of(target.case, series.files if series else [], one.scan.channels, folder)
        record.cells, record.inputs_mark = target.case.cells, one.mark
        if new:
            keep_for_review(target.slot, record, one.scan.image, new, with_pictures=not target.named_by_user)
        deliver(target.slot, one.earlier, record, contents)

        result = current(target.slot, record, trust_stamps=True).result
        asked = [name for name in target.files if name in record.files]
        result = with_outputs(result, folder, asked) if asked and not edited else result
        cause = (
            "to follow your correction"
            if edited
            else "as --write changed"
            if one.earlier and one.earlier.job == record.job
            else "as the model changed"
            if one.is_same_scan
            else "as the scan changed"
        )
        notes = [f"Replaced {folder / name}, {cause}." for name in files if name in contents and one.has(name)]
        notes += [
            f"Removed {folder / name}, which showed an earlier mask. {errors[name]}" for name in errors if one.has(name)
        ]
        return result.model_copy(update=failed | {"notes": notes})

    def _result(self, one: _Opened, segmentation: Segmentation) -> Result:
        slices = [
            SliceResult(
                agreement=rounded(own.agreement), shape_model_used=own.shape_model_used, needs_review=own.needs_review
            )
            for own in segmentation.slices
        ]
        earlier_volumes = one.earlier and one.earlier.result.model_extra  # are emptied, if the model has lost them
        return Result(
            input=one.target.key[0],
            case=one.target.key[1],
            status="done",
            needs_review=segmentation.needs_review,
            review_reasons=list(segmentation.review_reasons),
            expected_dsc=rounded(segmentation.expected_dsc),
            agreement=rounded(segmentation.agreement),
            shape_model_used=any(own.shape_model_used for own in slices) if slices else None,
            trained_on=one.digest in self.model.trained_on,
            series=one.scan.series.label if one.scan.series else None,
            model=self.model.fingerprint,
            review="pending",
            slices=slices,
        ).model_copy(update=dict.fromkeys(earlier_volumes or ()) | measures(segmentation.mask.by_structure()))

    def _failure(self, target: Target, error: Exception) -> Result:
        """Records the failure, unless the scan has a result: that stays."""
        message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if not any(str(place) in message for place in (target.case.image, target.folder)):
            message = f"{target.case.image}: {message}"
        result = Result(input=target.key[0], case=target.key[1], model=self.model.fingerprint, error=message)
        with suppress(InputError, OSError):
            own = [record for record in target.slot.records() if record.key == target.key]
            if any((target.folder / name).exists() for record in own for name in record.files):
                result.notes = [f"The earlier result of {target.case.name} stays."]
            elif not target.named_by_user:
                target.slot.save(Record(result=result, cells=target.case.cells), *own)
        return result


def _needs_the_model(one: _Opened, job: str) -> bool:
    if one.earlier is None or one.now is None:
        return True
    if one.now.is_reviewed or (one.now.result.error and "changed" in one.now.states.values()):
        return False
    return one.earlier.job != job or bool(one.outdated(one.earlier.mask_digests, job))
