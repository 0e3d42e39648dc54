"""Score pairs of mask files. One bad file does not stop the rest."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from prostaray import __version__
from prostaray.data.cases import Case, sweeps
from prostaray.data.masks import read_mask, read_mask_alone
from prostaray.data.scans import read_scan
from prostaray.data.storage import Location
from prostaray.distributed.mapping import map_items
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.regions import sections
from prostaray.jobs.evaluate_pairs import Pair
from prostaray.jobs.progress import say, tracked
from prostaray.jobs.scoring import CaseScore, score_case
from prostaray.jobs.tracking_record import digest


class Scored(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64")

    case: str
    score: CaseScore | None = None  # None if the reference cannot be read
    inputs: str = ""  # a digest of all that the score depends on
    scan_digest: str = ""
    errors: list[str] = []
    reused: bool = False


def score_pairs(pairs: Sequence[Pair], kept: Location | None = None, address: str | None = None) -> list[Scored]:
    """In the pairs' order. Scores are stored in `kept` as they come, and taken from there for the same inputs."""
    earlier = _read_kept(kept) if kept else {}
    files = [file for pair in pairs for file in (pair.case.image, pair.case.mask, pair.predicted) if file]
    work = [(pair, earlier.get(pair.case.name)) for pair in pairs]
    finished: Iterator[Scored] = map_items(_score_pair, work, address, local_files=any(file.is_local for file in files))
    results = {}
    for scored in tracked("Scoring", finished, len(work)):
        for error in scored.errors:
            say(f"Error: {scored.case}: {error}")
        if kept and scored.score and not scored.reused:
            (kept / f"{digest(scored.case)}.json").write_text(scored.model_dump_json(exclude={"errors"}))
        results[scored.case] = scored
    _place_in_sweeps([pair.case for pair in pairs], results)
    return [results[pair.case.name] for pair in pairs]


@dataclass(frozen=True)
class _Attempts:
    errors: list[str]

    def read(self, file: object, reader: Callable[[], Image]) -> Image | None:
        try:
            return reader()
        except InputError as error:
            self.errors.append(str(error))
        except Exception as error:  # a reader's own fault must not lose the other cases either
            self.errors.append(f"Cannot read {file}: {type(error).__name__}: {error}")
        return None


def _score_pair(work: tuple[Pair, Scored | None]) -> Scored:
    pair, earlier = work
    case, attempts = pair.case, _Attempts([])
    scan = attempts.read(case.image, lambda: read_scan(case)) if pair.has_scan else None
    reference = attempts.read(case.mask, lambda: read_mask(case, scan.grid) if scan else _reference_alone(pair))
    if reference is None:
        return Scored(case=case.name, errors=attempts.errors)
    predicted = attempts.read(pair.predicted, lambda: _prediction(pair, reference.grid)) if pair.predicted else None
    reasons = ("the prediction cannot be read",) if pair.predicted and predicted is None else pair.review_reasons

    scan_digest = scan.digest() if scan else ""
    grid = reference.grid
    inputs = digest(
        [__version__, scan_digest, case.subject, case.fold, case.columns, reasons],
        [grid.shape, grid.spacing_mm.tolist(), grid.axes.tolist(), grid.in_patient_frame, grid.slice_step_known],
        *(np.packbits(mask.voxels).tobytes() if mask else None for mask in (reference, predicted)),
    )
    if earlier and earlier.inputs == inputs:
        return earlier.model_copy(update={"reused": True, "errors": attempts.errors})
    score = score_case(case, reference, predicted, scan, review_reasons=reasons)
    return Scored(case=case.name, score=score, inputs=inputs, scan_digest=scan_digest, errors=attempts.errors)


def _reference_alone(pair: Pair) -> Image:
    """On its own grid, or on the prediction's where it is a crop of that, as Slicer saves it."""
    reference = read_mask_alone(pair.case)
    try:
        whole = read_mask_alone(replace(pair.case, mask=pair.predicted, labels="all", structure=None))
        return read_mask(pair.case, whole.grid) if whole.voxels.size > reference.voxels.size else reference
    except InputError:
        return reference  # what is wrong with the prediction is reported when it is read


def _prediction(pair: Pair, grid: Grid) -> Image:
    """The reference's labels and structure apply only to a prediction that needs a choice: most are 0 and 1."""
    case = replace(pair.case, mask=pair.predicted, rival_masks=())
    try:
        return read_mask(replace(case, labels=None, structure=None), grid)
    except InputError:
        return read_mask(case, grid)


def _read_kept(folder: Location) -> dict[str, Scored]:
    kept = {}
    for file in folder.files():
        try:
            scored = Scored.model_validate_json(file.read_bytes())
        except ValidationError:
            continue  # damaged, or another release's: the case is scored again
        kept[scored.case] = scored
    return kept


def _place_in_sweeps(cases: Sequence[Case], results: Mapping[str, Scored]) -> None:
    for sweep in sweeps(case for case in cases if case.position_mm is not None):
        scores = [score for case in sweep if (score := results[case.name].score)]
        for score, section in zip(scores, sections(np.array([score.has_gland for score in scores])), strict=True):
            results[score.case].score = score.in_section(section)
