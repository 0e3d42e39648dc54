"""Whether a person should look at a result, and why."""

from dataclasses import dataclass

import numpy as np

from prostaray.geometry.image import PLANES, Image
from prostaray.geometry.measures import measure_gland
from prostaray.models.mr.scan import Scan

MIN_AGREEMENT = 0.91
MIN_PRESENCE = 0.5
MAX_CORRECTION = 0.042
PLAUSIBLE_ML = (8.0, 350.0)
FACE_MM = 4.5
MAX_SHARE_NEAR_FACE, MAX_SHARE_AT_FACE = 0.7, 0.3
# A step of exactly 1 mm is what converters write for none. A real one covers the gland, which is then about round.
MIN_COVERED_MM, MIN_ROUNDNESS = 50.0, 0.7
THICK_SLICE_RATIO = 1.5


@dataclass(frozen=True, eq=False)
class Outline:
    """A surface in the working frame, with the signs of how far it can be trusted. A design gives those it has."""

    vertices: np.ndarray | None
    agreement: float | None = None  # mean pairwise DSC between folds
    presence: float | None = None  # the locator's mean probability inside the surface
    inversion: float | None = None  # how much higher that is with the contrast negated
    correction: float | None = None  # how far the boundary network moved the surface on average, over its radius


def cut_share(scan: Scan, mask: Image, depth_mm: float = FACE_MM) -> float:
    """The gland's largest cross-section within `depth_mm` of a face of the field of view, over its largest anywhere."""
    voxels, shares = mask.reordered().voxels[scan.content], []
    for others, step_mm in zip(((1, 2), (0, 2), (0, 1)), scan.upright.spacing_mm, strict=True):
        areas, depth = voxels.sum(others), 1 + int(depth_mm / step_mm)
        shares.append(max(areas[:depth].max(), areas[-depth:].max()) / areas.max())
    return float(max(shares))


def header_reasons(scan: Scan, mask: Image) -> list[str]:
    """What the scan's geometry gives away, whatever the networks make of its voxels."""
    grid, size, reasons = scan.upright, measure_gland(mask), []
    if not grid.in_patient_frame:
        reasons.append("the header does not say how the scan lies in the patient")
    is_one_mm = np.isclose(grid.spacing_mm, 1, rtol=0, atol=1e-4)
    is_thin = scan.fine.shape * scan.fine.spacing_mm < MIN_COVERED_MM
    is_flat = (size.length_mm or 0) < MIN_ROUNDNESS * np.sqrt((size.height_mm or 0) * (size.width_mm or 0))
    if (is_one_mm & is_thin).any() or (is_one_mm[0] and is_flat):
        lost = "its spacing: it says 1 mm every way" if is_one_mm.all() else "its step between slices: it says 1 mm"
        reasons.append(f"the header seems to have lost {lost}")
    thickest = int(grid.spacing_mm.argmax())
    if thickest and grid.in_patient_frame and grid.spacing_mm[thickest] > THICK_SLICE_RATIO * grid.spacing_mm[0]:
        reasons.append(f"the slices are {PLANES[thickest]}, not axial")
    return reasons


def review_reasons(scan: Scan, outline: Outline, mask: Image) -> tuple[str, ...]:
    volume_ml = np.count_nonzero(mask.voxels) * (mask.grid.voxel_ml or 0)
    reasons = header_reasons(scan, mask)
    if not volume_ml:
        return (*reasons, "no sign of a gland")
    if outline.presence is not None and outline.presence < MIN_PRESENCE:
        reasons.append("little sign of a gland")
    if outline.inversion is not None and outline.inversion > 0:
        reasons.append("the contrast looks inverted")
    if outline.agreement is not None and outline.agreement < MIN_AGREEMENT:
        reasons.append(f"the folds disagree (DSC {outline.agreement:.2f} between them)")
    if outline.correction is not None and outline.correction > MAX_CORRECTION:
        reasons.append("the boundary is unclear")
    # A mask may pull back a little from where the scan ends.
    if cut_share(scan, mask, 0) > MAX_SHARE_AT_FACE or cut_share(scan, mask) > MAX_SHARE_NEAR_FACE:
        reasons.append("the gland is cut off by the field of view")
    if not PLAUSIBLE_ML[0] <= volume_ml <= PLAUSIBLE_ML[1]:
        reasons.append(f"implausible size ({volume_ml:.0f} ml)")
    return tuple(reasons)
