"""A run's predictions beside their references. These are only looked at: a run's files stay as they are."""

import threading
from dataclasses import replace
from functools import cached_property, lru_cache

from prostaray.data.cases import Case
from prostaray.data.formats.masks import read_mask, read_structures
from prostaray.data.formats.scans import read_scan
from prostaray.data.structures import MAIN
from prostaray.errors import InputError
from prostaray.evaluation.pictures import Picture, draw_planes
from prostaray.evaluation.results import read_metrics
from prostaray.geometry.guidance import Guidance
from prostaray.geometry.image import Image
from prostaray.jobs.cases import as_named_in, valid_cases
from prostaray.jobs.loaded_model import with_channels_of
from prostaray.jobs.review.cases import Entry, NoSuchCase, Shown
from prostaray.jobs.review.results import SCANS_KEPT
from prostaray.runs.model_files import Model, load_model
from prostaray.runs.run_folder import RunFolder
from prostaray.storage.hashes import digest
from prostaray.storage.location import Location

CURE = "If the run's data have moved, give --scans their table or folder."
REFERENCES = {"model": "The reference is the model's own mask.", "corrected": "The reference began as a model's mask."}


class Predictions:
    """The cases that a finished run has scored."""

    def __init__(self, folder: Location, data: Location | None = None) -> None:
        self.folder, self.title = RunFolder(folder), folder.name
        record = self.folder.read_record()
        if not (record and record.finished):
            raise InputError(f"{folder} is not a finished run. Finish it with `prostaray train` first.")
        try:
            cases = valid_cases(data or Location.parse(record.data.address), record.data.options)
        except InputError as error:
            raise InputError(f"{error} {CURE}") from None
        self.record, self._cases = (
            record,
            {digest(case.name): with_channels_of(record, case) for case in as_named_in(record, cases)},
        )
        rows = [row for row in read_metrics(folder) if (row["structure"], row["region"]) == (MAIN, "whole")]
        rows.sort(key=lambda row: (not row["needs_review"], 2 if row["dsc"] is None else row["dsc"]))
        self._entries = {
            digest(row["case"]): Entry(
                digest(row["case"]),
                row["case"],
                row["group"],
                [*filter(None, row["review_reasons"].split("; "))],
                {MAIN: row["predicted_ml"]},
                {
                    "DSC": row["dsc"],
                    "ABD mm": row["abd_mm"],
                    "HD95 mm": row["hd95_mm"],
                    "Reference ml": row["reference_ml"],
                },
                note=REFERENCES.get(row.get("reference_by", ""), ""),
            )
            for row in rows
        }
        self._scans, self._segmenting = lru_cache(SCANS_KEPT)(self._read), threading.Lock()

    def worklist(self) -> list[Entry]:
        """Flagged cases, and then from the lowest DSC."""
        return list(self._entries.values())

    def shown(self, key: str) -> Shown:
        """The prediction and the reference."""
        return self._shown(key, self.scan(key))

    def scan(self, key: str) -> Image:
        """Its scan."""
        return self._scans(key)

    def guidance(self, key: str) -> Guidance | None:
        """A run keeps no maps, so the fold that predicted the case looks at it again."""
        cases, model = self.record.data.cases, self._model
        folds = sorted({own.fold for own in cases.values() if own.fold is not None})
        if (fold := cases[self._case(key).name].fold) is not None:
            model = replace(model, members=[model.members[folds.index(fold)]])
        with self._segmenting:
            (result,) = model.segmenter.segment([self.scan(key)], maps=True)
        assert result.probability is not None and result.certainty is not None
        return Guidance.of(result.probability, result.certainty)

    def pictures(self, key: str) -> tuple[Picture, ...]:
        """Small views of both outlines."""
        shown = self._shown(key, scan := self._read(key))
        return draw_planes(
            {"reference": shown.references[MAIN], "predicted": shown.masks[MAIN]}, Image(scan.voxels, scan.grid)
        )

    @cached_property
    def _model(self) -> Model:
        return load_model(self.folder.model)

    def _case(self, key: str) -> Case:
        if key not in self._entries:
            raise NoSuchCase
        if key not in self._cases:
            raise InputError(f"The run's data no longer have the case {self._entries[key].name}. {CURE}")
        return self._cases[key]

    def _read(self, key: str) -> Image:
        scan = read_scan(case := self._case(key))
        if scan.digest() != self.record.data.cases[case.name].image:
            raise InputError(f"{case.image} is not the scan that the run was scored on. {CURE}")
        return scan

    def _shown(self, key: str, scan: Image) -> Shown:
        case, names = self._case(key), self.record.specification.structure_names
        file = self.folder.structures(case.name) if names[1:] else self.folder.prediction(case.name)
        return Shown(
            self._entries[key], read_structures(file, names, scan.grid), read_mask(case, scan.grid).by_structure()
        )
