"""One case's metrics and pictures: all that the results need of it, without its volumes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from prostaray.data.cases import Author, Case
from prostaray.data.structures import is_zone
from prostaray.evaluation.detection import Detection, detect
from prostaray.evaluation.pictures import Picture, draw_planes
from prostaray.geometry import metrics, regions
from prostaray.geometry.image import AXIAL_AXES, Image

METRICS = ("dsc", "abd_mm", "hd95_mm", "hd_mm", "rvd", "surface_dice_2mm")
SURFACE_DICE = "surface_dice_"  # and then its tolerance
REGIONS = ("whole", *regions.SECTIONS)
OWN_MASKS = "against the model's own masks"

Outcome = Literal["contoured", "missed", "false contour", "rightly empty"]
Row = dict[str, float]  # by metric; NaN where there is nothing to measure, which keeps it outside the means


@dataclass(frozen=True)
class CaseScore:
    """One case's metrics by region, its volumes and its pictures."""

    case: str
    subject: str
    group: str
    columns: Mapping[str, str]
    outcome: Outcome
    regions: Mapping[str, Row]
    reference_ml: float | None
    predicted_ml: float | None
    review_reasons: tuple[str, ...]
    pictures: tuple[Picture, ...]
    # The file and the structure that were taken. File names may hold record numbers, so only the report shows them.
    reference_origin: str = ""
    predicted_origin: str = ""
    reference_by: Author = "other"
    structures: Mapping[str, "CaseScore"] = field(default_factory=dict)  # the further ones that the reference labels
    detection: Detection | None = None  # of a further structure that is no zone

    @property
    def whole(self) -> Row:
        """The metrics of the whole gland."""
        return self.regions["whole"]

    @property
    def has_gland(self) -> bool:
        """Whether the reference is not empty."""
        return not math.isnan(self.whole["rvd"])

    def against(self, author: Author, origin: str) -> "CaseScore":
        """Says whose reference it was scored against. A model's own masks are a group apart, and never a headline."""
        group = OWN_MASKS if author == "model" else self.group
        structures = {name: own.against(author, origin) for name, own in self.structures.items()}
        return replace(self, reference_by=author, reference_origin=origin, group=group, structures=structures)

    def in_section(self, section: str) -> "CaseScore":
        """A single image lies wholly in its section of the sweep."""
        return replace(self, regions={**self.regions, section: self.whole}) if section else self

    @property
    def flagged(self) -> bool:
        """Whether the report should show it first."""
        return bool(self.review_reasons) or self.outcome in ("missed", "false contour")


def score_case(
    case: Case,
    reference: Image,
    predicted: Image | None,
    scan: Image | None,
    *,
    group: str = "",
    review_reasons: Sequence[str] = (),
    section: str = "",
    from_base: bool | None = None,
    tolerance_mm: float = metrics.SURFACE_TOLERANCE_MM,
) -> CaseScore:
    """All images are on one grid. No prediction is a miss.

    The surface Dice is given at 2 mm and at `tolerance_mm`.
    `section` places a single image in its sweep. `from_base` says which way stored slices run, whatever the frame says.
    """
    outcome = "missed" if predicted is None else outcome_of(reference.voxels, predicted.voxels)
    blank = Image(np.zeros(reference.grid.shape, bool), reference.grid)
    predicted, scan = predicted or blank, scan and Image(scan.voxels, scan.grid)
    guesses, structures = predicted.by_structure(), {}
    for name, truth in list(reference.by_structure().items())[1:]:
        if name not in case.unscored_structures:
            guess = guesses.get(name, blank)
            own = score_case(case, truth, guess, scan, group=group, tolerance_mm=tolerance_mm)
            detection = None if is_zone(name) else detect(truth.voxels, guess.voxels)
            structures[name] = replace(
                own, regions={"whole": own.whole}, pictures=own.pictures[:1], detection=detection
            )
    reference, predicted = Image(reference.voxels, reference.grid), guesses["gland"]
    voxel_ml = reference.grid.voxel_ml if reference.grid.shape[0] > 1 else None
    reference_ml, predicted_ml = (
        None if voxel_ml is None else voxel_ml * int(np.count_nonzero(mask.voxels)) for mask in (reference, predicted)
    )
    return CaseScore(
        case=case.name,
        subject=case.subject,
        group=group,
        columns=case.groups,
        outcome=outcome,
        regions=_rows(reference, predicted, outcome, from_base, tolerance_mm),
        reference_ml=reference_ml,
        predicted_ml=predicted_ml,
        review_reasons=tuple(review_reasons),
        pictures=draw_planes({"reference": reference, "predicted": predicted}, scan),
        structures=structures,
    ).in_section(section if reference.grid.shape[0] == 1 else "")


def whole_metrics(reference: Image, predicted: Image) -> Row:
    """The metrics of the whole gland alone."""
    truth, guess = (Image(mask.voxels, mask.grid) for mask in (reference, predicted))
    return _rows(truth, guess, outcome_of(truth.voxels, guess.voxels), None, metrics.SURFACE_TOLERANCE_MM)["whole"]


def tolerances_mm(names: Iterable[str]) -> list[float]:
    """The tolerance of each surface Dice among these metrics."""
    return [
        float(name.removeprefix(SURFACE_DICE).removesuffix("mm")) for name in names if name.startswith(SURFACE_DICE)
    ]


def by_structure(scores: Sequence[CaseScore]) -> dict[str, list[CaseScore]]:
    """The scores of each further structure, in the cases that label it."""
    names = dict.fromkeys(name for score in scores for name in score.structures)
    return {name: [score.structures[name] for score in scores if name in score.structures] for name in names}


def outcome_of(reference: np.ndarray, predicted: np.ndarray) -> Outcome:
    """Says which of the two masks are empty."""
    if reference.any():
        return "contoured" if predicted.any() else "missed"
    return "false contour" if predicted.any() else "rightly empty"


def _rows(
    reference: Image, predicted: Image, outcome: Outcome, from_base: bool | None, tolerance_mm: float
) -> dict[str, Row]:
    grid = reference.grid
    is_stack = grid.shape[0] > 1
    if from_base is None and is_stack and grid.in_patient_frame and grid.slice_step_known:
        reference, predicted = reference.reordered(AXIAL_AXES), predicted.reordered(AXIAL_AXES)
        grid = reference.grid
    step = 1 if (regions.runs_from_base(grid) if from_base is None else from_base) else -1
    truth, guess = reference.voxels[::step], predicted.voxels[::step]
    sections = regions.extended_sections(np.count_nonzero(truth, axis=(1, 2)) > 0)
    slices = {name: sections == name for name in regions.SECTIONS if is_stack}
    names = (*METRICS, f"{SURFACE_DICE}{tolerance_mm:g}mm")
    unmeasured = dict.fromkeys(names, math.nan)

    if outcome != "contoured":
        first_axis = 0 if grid.slice_step_known else 1
        diagonal = metrics.diagonal_mm(grid.shape[first_axis:], grid.spacing_mm[first_axis:])
        rvd = metrics.relative_volume_difference(truth, guess)
        worst = dict(zip(names, (0.0, diagonal, diagonal, diagonal, rvd, 0.0, 0.0), strict=True))
        whole = unmeasured if outcome == "rightly empty" else worst
        return {"whole": whole} | {name: worst if part.any() else unmeasured for name, part in slices.items()}

    if grid.slice_step_known:
        distances = metrics.surface_distances(truth, guess, grid.spacing_mm)
    else:
        distances = metrics.in_plane_distances(truth, guess, grid.spacing_mm[1:])
    return {"whole": _measure(truth, guess, distances, names)} | {
        name: _measure(truth[part], guess[part], distances.within(part), names) if part.any() else unmeasured
        for name, part in slices.items()
    }


def _measure(
    reference: np.ndarray, predicted: np.ndarray, distances: metrics.SurfaceDistances, names: Sequence[str]
) -> Row:
    if outcome_of(reference, predicted) == "rightly empty":
        return dict.fromkeys(names, math.nan)
    return {
        "dsc": metrics.dice(reference, predicted),
        "abd_mm": distances.abd_mm,
        "hd95_mm": distances.hd95_mm,
        "hd_mm": distances.hd_mm,
        "rvd": metrics.relative_volume_difference(reference, predicted),
    } | {f"{SURFACE_DICE}{own_mm:g}mm": distances.surface_dice(own_mm) for own_mm in tolerances_mm(names)}
