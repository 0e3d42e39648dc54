"""The results in an output folder of `segment`, to look at and to change."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from urllib.parse import unquote

import numpy as np

from prostaray.data.formats.scans import Scan
from prostaray.data.structures import MAIN
from prostaray.errors import InputError
from prostaray.evaluation.pictures import Picture
from prostaray.geometry.guidance import Guidance
from prostaray.geometry.image import Image
from prostaray.jobs.correct import checked_points
from prostaray.jobs.review import edits, history
from prostaray.jobs.review.cases import Entry, NoSuchCase, Outdated, Shown
from prostaray.jobs.review.following import follow, lags
from prostaray.jobs.reviewed import reopened_scan, scan_place
from prostaray.jobs.segment.earlier import complete
from prostaray.jobs.segment.for_review import guidance_of, kept_pictures, pictures_name, pictures_of
from prostaray.jobs.segment.overview import has_overview, results_in_order, write_overview
from prostaray.progress import say
from prostaray.runs.results.corrections import MASK_KINDS, Current, current, read_back
from prostaray.runs.results.lookup import all_records, prepare_folder
from prostaray.runs.results.records import FOLDER, Record, Slot
from prostaray.runs.results.saved import Saved, save_masks
from prostaray.runs.results.table import has_table, rebuild_table, update_row
from prostaray.storage.hashes import digest
from prostaray.storage.location import Location
from prostaray.storage.locks import exclusive

SCANS_KEPT = 3  # the open one, the next and the one before


class Results:
    """Nothing is held but a few scans. Every call reads the case's record, so other writers are always seen."""

    def __init__(self, folder: Location, scans: Location | None = None) -> None:
        self.folder, self.title = folder, folder.name
        prepare_folder(folder, [file.parent.parent for file in folder.files() if file.parent.name == FOLDER])
        self._places = {_key(slot, record): (slot, record.key) for slot, record in all_records(folder)}
        if not self._places:
            raise InputError(
                f"{folder} holds no results. Give an output folder of `prostaray segment`, with its hidden .prostaray "
                "folder, or a training run."
            )
        if scans:
            self._point_to(scans)
        self._opened = lru_cache(SCANS_KEPT)(self._open)
        self._opening, self._following = threading.Lock(), threading.Lock()

    def worklist(self) -> list[Entry]:
        """Flagged cases, then those that are most worth labelling, then the reviewed ones."""
        results = results_in_order(self.folder)
        self._places |= {_key(now.slot, now.record): (now.slot, now.record.key) for now in results}
        return [_entry(now) for now in results]

    def shown(self, key: str) -> Shown:
        """A case's masks as they are now."""
        self._scan_and_guidance(key)
        return _shown(self._now(key))

    def scan(self, key: str) -> Image:
        """Its scan's first channel."""
        return self._scan_and_guidance(key)[0].image

    def guidance(self, key: str) -> Guidance | None:
        """What the model saw in it."""
        return self._scan_and_guidance(key)[1]

    def pictures(self, key: str) -> tuple[Picture, ...]:
        """Those that were kept, if they show the present masks."""
        now = self._now(key)
        is_kept = now.record.pictures == pictures_name(now.record, now.digests)
        if is_kept and (pictures := kept_pictures(now.slot, now.record)) is not None:
            return pictures
        return pictures_of(reopened_scan(now.record, now.slot.folder).image, now.saved.masks)

    def click(self, key: str, version: str, point_mm: list[float]) -> Shown:
        """Moves the gland's surface through a point."""
        scan, guidance = self._scan_and_guidance(key)
        (point,) = checked_points([point_mm], scan.image.grid)
        return self._edit(
            key, version, MAIN, lambda now: edits.clicked(now.saved, now.record.structures, point, guidance)
        )

    def paint(
        self,
        key: str,
        version: str,
        structure: str,
        points_mm: list[list[float]],
        normal: list[float],
        radius_mm: float,
        erase: bool,
    ) -> Shown:
        """Adds a brush stroke to a structure, or erases it. `normal` is that of the slice that it was drawn in."""
        stroke = edits.stroke_voxels(self.scan(key).grid, np.array(points_mm), np.array(normal), radius_mm)
        return self._edit(
            key,
            version,
            structure,
            lambda now: edits.painted(now.saved, now.record.structures, structure, stroke, erase),
        )

    def change(self, key: str, version: str, change: Callable[[Current], list[str] | None]) -> Shown:
        """Applies a function of `history`, unless the case is no longer as the person saw it."""
        self._scan_and_guidance(key)
        with self._locked(key) as now:
            if _entry(now).version != version:
                raise Outdated
            notes = change(now)
            return _shown(self._now(key), notes or [])

    def write_files(self, key: str) -> list[str]:
        """Brings the case's outputs and its row up to date. Returns what could not be."""
        with self._following:
            slot, record_key = self._places[key]
            problems: list[str] | None = None
            while problems is None:
                now = self._now(key)
                problems = follow(now, self._scan_and_guidance(key)[0]) if lags(now) else []
            update_row(self.folder, slot, record_key)
            return problems

    def catch_up(self) -> None:
        """Finishes what a killed server left, and follows the edits of other programs."""
        for slot, record in all_records(self.folder):
            try:
                if record.files and lags(current(slot, record, trust_stamps=True)):
                    self._places[key := _key(slot, record)] = slot, record.key
                    for problem in self.write_files(key):
                        say(f"Warning: {problem}")
            except InputError as error:
                say(f"Warning: {error}")
        with suppress(InputError, OSError):  # a folder that cannot be written can still be looked at
            if has_table(self.folder):
                rebuild_table(self.folder)
            if has_overview(self.folder):
                write_overview(self.folder)

    def _edit(self, key: str, version: str, structure: str, edit: Callable[[Current], Saved]) -> Shown:
        def change(now: Current) -> list[str]:
            saved = edit(now)
            is_same = all(np.array_equal(saved.masks[name].voxels, own.voxels) for name, own in now.saved.masks.items())
            is_same = is_same and np.array_equal(edits.clicks_of(saved), edits.clicks_of(now.saved))
            return [] if is_same else history.add_edit(now, saved, structure)

        return self.change(key, version, change)

    def _record(self, key: str) -> tuple[Slot, Record]:
        slot, record_key = self._places.get(key, (None, None))
        found = [record for record in slot.records() if record.key == record_key] if slot else []
        if not (slot and found):
            raise NoSuchCase
        return slot, found[0]

    def _now(self, key: str) -> Current:
        now = current(*self._record(key))
        if not now.result.review or (now.result.error and not now.digests):
            raise InputError(now.result.error or f"The files of {now.result.case} are gone. Run `segment` on it again.")
        return now

    @contextmanager
    def _locked(self, key: str) -> Iterator[Current]:
        with exclusive(self._record(key)[0].place):
            yield self._now(key)

    def _scan_and_guidance(self, key: str) -> tuple[Scan, Guidance | None]:
        record = self._record(key)[1]
        if not record.files:
            raise InputError(str(record.result.error))
        with self._opening:
            return self._opened(key, record.image_digest, record.job)

    def _open(self, key: str, *state: str) -> tuple[Scan, Guidance | None]:
        slot, record = self._record(key)
        scan = reopened_scan(record, slot.folder)
        if not record.model_masks:
            with exclusive(slot.place):
                _upgrade(*self._record(key), scan)
        return scan, guidance_of(slot, record)

    def _point_to(self, scans: Location) -> None:
        """Takes the longest end of each scan's first path that is there. Its voxels are checked when it is read."""
        found = 0
        for key, (slot, _) in self._places.items():
            with exclusive(slot.place):
                record = self._record(key)[1]
                place = scan_place(record, slot.folder)
                parts = unquote(place.first or place.image, errors="surrogateescape").strip("/").split("/")
                tried = [scans / "/".join(parts[start:]) for start in range(len(parts))]
                tried += [scans] * (len(self._places) == 1 or scans.name == parts[-1])
                if image := next((image for image in tried if image.exists()), None):
                    slot.save(record.model_copy(update={"scan": place.moved_to(image, slot.folder)}))
                    found += 1
        if not found:
            raise InputError(
                f"{scans} holds none of the scans of {self.folder}. Give --scans the folder that they are in now."
            )
        say(f"Found {found} of {len(self._places)} scans in {scans}.")


def _upgrade(slot: Slot, record: Record, scan: Scan) -> None:
    """Format 1 kept no masks beside its records. The model's own is taken from a file that is still intact."""
    if not record.file_grid:
        complete(record, slot.folder, scan)
    states = record.states(slot.folder)
    for name, own in record.files.items():
        if (
            own.shows
            and own.shows == record.mask_digests.get(MAIN)
            and states[name] == "intact"
            and own.kind in MASK_KINDS
        ):
            record.model_masks = save_masks(slot, record, "model", Saved(read_back(record, slot.folder / name)))
            break
    slot.save(record)


def _key(slot: Slot, record: Record) -> str:
    return digest(str(slot.place), record.key)


def _entry(now: Current) -> Entry:
    result, record = now.result, now.record
    further = {name.removesuffix("_volume_ml"): ml for name, ml in (result.model_extra or {}).items()}
    return Entry(
        key=_key(now.slot, record),
        name=result.case,
        state="failed" if result.status == "failed" and not now.digests else result.review or result.status,
        flags=[result.error] if result.error else result.review_reasons,
        volumes_ml={MAIN: result.volume_ml} | further,
        figures={
            "Expected DSC": result.expected_dsc,
            "Uncertainty": record.uncertainty if record.result.expected_dsc is None else None,
            "Agreement": result.agreement,
        },
        note=result.review_note or "",
        version=digest(record.review.revision, record.job, now.digests),
    )


def _shown(now: Current, notes: list[str] | None = None) -> Shown:
    record, result = now.record, now.result
    written = {name for own in record.files.values() if own.kind for name in own.structures}
    details = {
        "series": result.series,
        "trained_on": result.trained_on,
        "unwritten": [name for name in now.saved.masks if name not in written],
        "can_undo": history.can_step(now, -1),
        "can_redo": history.can_step(now, 1),
        "can_restore": bool(record.model_masks) and now.drawn_by == "corrected",
        "notes": notes or [],
    }
    return Shown(_entry(now), now.saved.masks, clicks_mm=edits.clicks_of(now.saved), details=details)
