"""Whether a person should look at a result, and why."""

from dataclasses import dataclass

import numpy as np

from prostaray.geometry.image import Image
from prostaray.models.mr.scan import Scan

MIN_AGREEMENT = 0.91
MIN_PRESENCE = 0.5
MAX_CORRECTION = 0.042
PLAUSIBLE_ML = (8.0, 350.0)
MAX_CUT_SHARE, FACE_MM = 0.7, 4.5


@dataclass(frozen=True, eq=False)
class Outline:
    """A surface in the working frame, with the signs of how far it can be trusted. A design gives those it has."""

    vertices: np.ndarray | None
    agreement: float | None = None  # mean pairwise DSC between folds
    presence: float | None = None  # the locator's mean probability inside the surface
    inversion: float | None = None  # how much higher that is with the contrast negated
    correction: float | None = None  # how far the boundary network moved the surface on average, over its radius


def cut_share(scan: Scan, mask: Image) -> float:
    """The gland's largest cross-section at a face of the field of view, over its largest anywhere.

    A mask pulls back a little from where the scan ends, so a face is some millimetres deep.
    """
    voxels, shares = mask.reordered().voxels[scan.content], []
    for others, step_mm in zip(((1, 2), (0, 2), (0, 1)), scan.upright.spacing_mm, strict=True):
        areas, depth = voxels.sum(others), 1 + int(FACE_MM / step_mm)
        shares.append(max(areas[:depth].max(), areas[-depth:].max()) / areas.max())
    return float(max(shares))


def review_reasons(scan: Scan, outline: Outline, mask: Image) -> tuple[str, ...]:
    volume_ml = np.count_nonzero(mask.voxels) * (mask.grid.voxel_ml or 0)
    if not volume_ml:
        return ("no sign of a gland",)
    reasons = []
    if outline.presence is not None and outline.presence < MIN_PRESENCE:
        reasons.append("little sign of a gland")
    if outline.inversion is not None and outline.inversion > 0:
        reasons.append("the contrast looks inverted")
    if outline.agreement is not None and outline.agreement < MIN_AGREEMENT:
        reasons.append(f"the folds disagree (DSC {outline.agreement:.2f} between them)")
    if outline.correction is not None and outline.correction > MAX_CORRECTION:
        reasons.append("the boundary is unclear")
    if cut_share(scan, mask) > MAX_CUT_SHARE:
        reasons.append("the gland is cut off by the field of view")
    if not PLAUSIBLE_ML[0] <= volume_ml <= PLAUSIBLE_ML[1]:
        reasons.append(f"implausible size ({volume_ml:.0f} ml)")
    return tuple(reasons)
