"""Cases as the page takes them. Arrays are upright: slices run to the head, rows back, columns to the left."""

import base64
from dataclasses import asdict
from typing import Any

import numpy as np

from prostaray.data.structures import GLAND, MAIN, colour_of
from prostaray.evaluation.pictures import Picture, as_svg
from prostaray.geometry.guidance import Guidance, log_odds
from prostaray.geometry.image import PLANES, Grid, Image
from prostaray.geometry.metrics import bounding_box
from prostaray.jobs.review.cases import Shown

GREYS = 2**16 - 1
THUMBNAIL_LINE = 22


def case_payload(shown: Shown) -> dict[str, Any]:
    """Everything but the scan's voxels."""
    stored = shown.masks[MAIN].grid
    grid = shown.masks[MAIN].reordered().grid
    first = int(np.argmin(stored.reordering_to(grid.axes)[0]))  # the stored slices' axis
    return {
        **asdict(shown.entry),
        **shown.details,
        "grid": {
            "shape": list(grid.shape),
            "spacing": grid.spacing_mm.tolist(),
            "origin": grid.origin_mm.tolist(),
            "axes": grid.axes.T.tolist(),
            "placed": grid.in_patient_frame,
            "planes": _planes(grid, first),
        },
        "structures": [
            {"name": name, "colour": colour_of(GLAND if name == MAIN else name, index), "mask": _packed(mask)}
            | ({"reference": _packed(shown.references[name])} if name in shown.references else {})
            for index, (name, mask) in enumerate(shown.masks.items())
        ],
        "clicks": grid.to_index(shown.clicks_mm).tolist(),
    }


def scan_payload(scan: Image) -> bytes:
    """Sixteen bits a voxel, from the scan's lowest value to its highest. The page fits its own window to them."""
    voxels = Image(scan.voxels, scan.grid).reordered().voxels
    low, high = float(voxels.min()), float(voxels.max())
    return ((voxels - low) * np.float32(GREYS / (high - low or 1))).astype("<u2").tobytes()


def uncertainty_payload(guidance: Guidance | None, grid: Grid) -> dict[str, Any] | None:
    """255 where gland and background are equally likely."""
    if guidance is None:
        return None
    probability = 1 / (1 + np.exp(-log_odds(np.arange(256))))
    table = np.rint(255 * 4 * probability * (1 - probability)).astype(np.uint8)
    return _packed(Image(table[guidance.odds], grid))


def thumbnail(pictures: tuple[Picture, ...]) -> str:
    """The first picture with its outlines, as SVG."""
    return as_svg(pictures[:1], THUMBNAIL_LINE)


def _planes(grid: Grid, stored: int) -> list[int]:
    """The axes to look along, from that of the acquired slices. Without a step between those, there is no other."""
    first = PLANES.index(grid.plane) if grid.plane else 0
    return [first, *(axis for axis in range(3) if axis != first)] if grid.slice_step_known else [stored]


def _packed(image: Image) -> dict[str, Any]:
    """The box of the values that are not zero. A mask has a bit for each voxel."""
    voxels = image.reordered().voxels
    box = bounding_box(voxels) if voxels.any() else (slice(0, 0),) * 3
    values = np.packbits(voxels[box]) if voxels.dtype == bool else voxels[box]
    return {"start": [side.start for side in box], "shape": voxels[box].shape, "data": _text(values.tobytes())}


def _text(content: bytes) -> str:
    return base64.b64encode(content).decode()
