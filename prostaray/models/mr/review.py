"""Whether a person should look at a result, and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from prostaray.geometry.image import Image
from prostaray.geometry.measures import measure_gland
from prostaray.geometry.sampling import Volume
from prostaray.models.expectation import doubts
from prostaray.models.mr.scan import PreparedScan
from prostaray.models.mr.signs import WORDS
from prostaray.models.mr.specification import MrSpecification


@dataclass(frozen=True, eq=False)
class SurfaceEstimate:
    """A surface in the working frame, with the signs of how far it can be trusted. A design gives those it has."""

    vertices: np.ndarray | None
    agreement: float | None = None  # mean pairwise DSC between folds
    presence: float | None = None  # the locator's mean probability inside the surface
    inversion: float | None = None  # how much higher that is with the contrast negated
    correction: float | None = None  # how far the boundary network moved the surface on average, over its radius
    misfit_mm: float | None = None  # of the published design's coarse detector, around the surface
    structure_maps: Sequence[Volume] = ()  # each further structure's probability
    signs: Mapping[str, float] = field(default_factory=dict)  # from which its DSC is expected
    look: tuple[float, float] = (0, 0)  # of the scan around it
    probability: Volume | None = None  # of the gland
    spreads_mm: np.ndarray | None = None  # for each triangle, how far off it is expected to be


def cut_share(scan: PreparedScan, mask: Image, depth_mm: float) -> float:
    """The gland's largest cross-section within `depth_mm` of a face of the field of view, over its largest anywhere."""
    voxels, shares = mask.reordered().voxels[scan.content], []
    for others, step_mm in zip(((1, 2), (0, 2), (0, 1)), scan.upright.spacing_mm, strict=True):
        areas, depth = voxels.sum(others), 1 + int(depth_mm / step_mm)
        shares.append(max(areas[:depth].max(), areas[-depth:].max()) / areas.max())
    return float(max(shares))


def header_reasons(scan: PreparedScan, mask: Image, specification: MrSpecification) -> list[str]:
    """What the scan's geometry gives away, whatever the networks make of its voxels."""
    grid, size, limits, reasons = scan.upright, measure_gland(mask), specification.review, []
    if not grid.in_patient_frame:
        reasons.append("the header does not say how the scan lies in the patient")
    is_one_mm = np.isclose(grid.spacing_mm, 1, rtol=0, atol=1e-4)
    is_thin = scan.fine.shape * scan.fine.spacing_mm < limits.min_covered_mm
    is_flat = (size.length_mm or 0) < limits.min_roundness * np.sqrt((size.height_mm or 0) * (size.width_mm or 0))
    if (is_one_mm & is_thin).any() or (is_one_mm[0] and is_flat):
        lost = "its spacing: it says 1 mm every way" if is_one_mm.all() else "its step between slices: it says 1 mm"
        reasons.append(f"the header seems to have lost {lost}")
    if grid.plane and grid.plane not in specification.planes:
        reasons.append(f"the slices are {grid.plane}, not {' or '.join(specification.planes)}")
    return reasons


def review_reasons(
    scan: PreparedScan, outline: SurfaceEstimate, mask: Image, specification: MrSpecification
) -> tuple[str, ...]:
    """Why a person should look at this mask, in words. Empty if nothing speaks against it."""
    volume_ml = np.count_nonzero(mask.voxels) * (mask.grid.voxel_ml or 0)
    reasons, limits = header_reasons(scan, mask, specification), specification.review
    if not volume_ml:
        return (*reasons, "no sign of a gland")
    if outline.presence is not None and outline.presence < limits.min_presence:
        reasons.append("little sign of a gland")
    if outline.inversion is not None and outline.inversion > 0:
        reasons.append("the contrast looks inverted")
    if outline.misfit_mm is not None and limits.max_misfit_mm and outline.misfit_mm > limits.max_misfit_mm:
        reasons.append("the start may have failed: the boundary detector does not agree with the surface")
    is_learned = bool(limits.expectation.signs and outline.signs)
    reasons += doubts(limits.expectation, outline.signs, WORDS, outline.look) if is_learned else []
    if (
        outline.agreement is not None
        and outline.agreement < (limits.expectation if is_learned else limits).min_agreement
    ):
        reasons.append(f"the folds disagree (DSC {outline.agreement:.2f} between them)")
    if not is_learned and outline.correction is not None and outline.correction > limits.max_correction:
        reasons.append("the boundary is unclear")
    # A mask may pull back a little from where the scan ends.
    if (
        cut_share(scan, mask, 0) > limits.max_share_at_face
        or cut_share(scan, mask, limits.face_mm) > limits.max_share_near_face
    ):
        reasons.append("the gland is cut off by the field of view")
    for name, values in scan.channels.items():
        if outline.vertices is not None and (values.at(outline.vertices) == 0).float().mean() > limits.max_share_unseen:
            reasons.append(f"the channel {name} does not cover the gland")
    if not limits.plausible_ml[0] <= volume_ml <= limits.plausible_ml[1]:
        reasons.append(f"implausible size ({volume_ml:.0f} ml)")
    return tuple(reasons)
