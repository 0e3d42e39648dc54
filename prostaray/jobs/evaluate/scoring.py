"""Score pairs of mask files. One bad file does not stop the rest."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from prostaray.data.cases import Case, sweeps
from prostaray.data.formats.masks import Mask, open_prediction, open_reference
from prostaray.data.formats.scans import read_scan
from prostaray.data.structures import MAIN, merged_name
from prostaray.distributed.mapping import map_items
from prostaray.errors import InputError
from prostaray.evaluation.notes import AUTHORS
from prostaray.evaluation.scoring import CaseScore, score_case
from prostaray.geometry.image import Grid
from prostaray.geometry.regions import sections
from prostaray.jobs.evaluate.pairs import Pair, Pairing
from prostaray.progress import say, tracked
from prostaray.runs.cache import ResultCache
from prostaray.runs.results.corrections import mask_digests
from prostaray.runs.results.lookup import record_of
from prostaray.storage.hashes import digest
from prostaray.storage.location import Location

Read = TypeVar("Read")


@dataclass
class Scored:
    """One pair's score, and what was noticed on the way."""

    case: str
    errors: list[str]
    score: CaseScore | None = None  # None if the reference cannot be read
    inputs: str = ""  # a digest of all that the score depends on
    scan_digest: str = ""
    reused: bool = False
    other_structure: bool = False  # by its name, than its reference
    predicted_structures: tuple[str, ...] = ()


def score_pairs(
    pairs: Sequence[Pair], cache_folder: Location | None = None, address: str | None = None
) -> list[Scored]:
    """Scores the pairs, in their order. A score that is in the cache for the same inputs is not computed again."""
    cache = ResultCache(cache_folder, Scored)
    files = [file for pair in pairs for file in (pair.case.image, pair.case.mask, pair.predicted) if file]
    work = [(pair, cache.get(pair.case.name)) for pair in pairs]
    finished: Iterator[Scored] = map_items(_score_pair, work, address, local_files=any(file.is_local for file in files))
    results = {}
    for scored in tracked("Scoring", finished, len(work)):
        for error in scored.errors:
            say(f"Error: {scored.case}: {error}")
        if scored.score and not scored.reused:
            cache.put(scored.case, scored)
        results[scored.case] = scored
    _place_in_sweeps([pair.case for pair in pairs], results)
    _drop_unpredicted(results.values())
    return [results[pair.case.name] for pair in pairs]


def findings_of(pairing: Pairing, results: Sequence[Scored], trained_on: Collection[str] = ()) -> dict[str, list[str]]:
    """The cases that a reader of the figures has to know of, by the summary's name for each kind."""
    both = list(zip(pairing.pairs, results, strict=True))
    return {
        "trained_on": [scored.case for pair, scored in both if pair.trained_on or scored.scan_digest in trained_on],
        **{
            kind: [scored.case for scored in results if scored.score and scored.score.reference_by == author]
            for kind, author in AUTHORS.items()
        },
        "identical": [scored.case for scored in results if scored.score and scored.score.whole["dsc"] == 1],
        "other_structure": [scored.case for scored in results if scored.other_structure],
        "without_prediction": [scored.case for pair, scored in both if scored.score and not pair.predicted],
        "without_reference": pairing.without_reference,
        "unreadable_reference": [scored.case for scored in results if not scored.score],
        "with_errors": [scored.case for scored in results if scored.errors],
    }


@dataclass(frozen=True)
class _Attempts:
    errors: list[str]

    def read(self, file: object, reader: Callable[[], Read]) -> Read | None:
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
    reference = attempts.read(case.mask, lambda: open_reference(case, scan.grid) if scan else _reference_alone(pair))
    if reference is None:
        return Scored(case=case.name, errors=attempts.errors)
    grid, file = reference.image.grid, pair.predicted
    predicted = attempts.read(file, lambda: _prediction(case, file, reference, grid)) if file else None
    reasons = ("the prediction cannot be read",) if file and predicted is None else pair.review_reasons

    scan_digest, masks = scan.digest() if scan else "", (reference, predicted)
    inputs = digest(
        [scan_digest, case.subject, case.groups, reasons, reference.drawn_by, pair.tolerance_mm],
        [grid.shape, grid.spacing_mm.tolist(), grid.axes.tolist(), grid.in_patient_frame, grid.slice_step_known],
        [mask and mask.origin for mask in masks],
        [mask and mask_digests(mask.image.by_structure()) for mask in masks],
    )
    if earlier and earlier.inputs == inputs:
        return replace(earlier, reused=True, errors=attempts.errors)
    score = score_case(
        case,
        reference.image,
        predicted.image if predicted else None,
        scan,
        review_reasons=reasons,
        tolerance_mm=pair.tolerance_mm,
    )
    return Scored(
        case=case.name,
        score=replace(
            score.against(reference.drawn_by, reference.origin), predicted_origin=predicted.origin if predicted else ""
        ),
        inputs=inputs,
        scan_digest=scan_digest,
        errors=attempts.errors,
        predicted_structures=tuple(predicted.image.layers) if predicted else (),
        other_structure=len({merged_name(mask.structures).casefold() for mask in masks if mask and mask.structures})
        > 1,
    )


def _reference_alone(pair: Pair) -> Mask:
    """On its own grid, or on the prediction's where it is a crop of that, as Slicer saves it."""
    reference = open_reference(pair.case)
    if pair.predicted:
        with suppress(InputError):  # what is wrong with the prediction is reported when it is read
            whole = _prediction(pair.case, pair.predicted, reference, None).image
            return (
                open_reference(pair.case, whole.grid) if whole.voxels.size > reference.image.voxels.size else reference
            )
    return reference


def _prediction(case: Case, file: Location, reference: Mask, grid: Grid | None) -> Mask:
    # Each file numbers its structures in its own way, so the reference's names go before its numbers.
    by_number = case.labels is not None and not case.structure
    case = replace(case, structure=",".join(reference.structures) or None) if by_number else case
    written = record.files[file.name].structures if (record := record_of(file)) else (MAIN,)
    return open_prediction(case, file, grid, written if written != (MAIN,) else ())


def _drop_unpredicted(results: Collection[Scored]) -> None:
    """A structure that one prediction lacks is missed there. One that all lack was not segmented."""
    predicted = {name for scored in results for name in scored.predicted_structures}
    labelled = {name for scored in results if scored.score for name in scored.score.structures}
    if unscored := sorted(labelled - predicted):
        say(f"Warning: no prediction holds {', '.join(unscored)}, so the references' labels of that are left unused.")
    for scored in results:
        if scored.score:
            kept = {name: own for name, own in scored.score.structures.items() if name in predicted}
            scored.score = replace(scored.score, structures=kept)


def _place_in_sweeps(cases: Sequence[Case], results: Mapping[str, Scored]) -> None:
    for sweep in sweeps(case for case in cases if case.position_mm is not None):
        scores = [score for case in sweep if (score := results[case.name].score)]
        for score, section in zip(scores, sections(np.array([score.has_gland for score in scores])), strict=True):
            results[score.case].score = score.in_section(section)
