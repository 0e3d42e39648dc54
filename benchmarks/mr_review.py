"""How well `needs_review` tells wrong masks from good ones, on degraded scans of sites that each model never saw.

Takes the runs of `mr_sites`. The thresholds in the product were set on sites A and B; C and D measure them.
"""

import multiprocessing
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from benchmarks.common import arguments, print_table
from prostaray.data.cohorts.checks import inspect_case
from prostaray.data.cohorts.datasets import read_cases
from prostaray.data.formats.tables import write_csv
from prostaray.geometry.image import Image
from prostaray.geometry.metrics import dice
from prostaray.models.methods import METHODS
from prostaray.models.mr.review import cut_share, review_reasons
from prostaray.models.mr.scan import PreparedScan
from prostaray.runs.model_files import load_model
from prostaray.storage.location import Location

BANDS = {
    "wrong, DSC < 0.8": (0, 0.8),
    "of those, 0.6 to 0.8": (0.6, 0.8),
    "0.8 to 0.85": (0.8, 0.85),
    "good, DSC ≥ 0.85": (0.85, 2),
}


def degraded(image: Image, mask: Image, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """As it is, and at two random grades of each kind. A crop blanks the scan, and is scored on the whole gland."""
    voxels, spacing = image.voxels, image.grid.spacing_mm
    level, inside = voxels[mask.voxels].mean(), np.argwhere(mask.voxels)
    yield "none", voxels
    for grade in (rng.uniform(0.1, 0.55), rng.uniform(0.55, 1)):
        yield "blur", ndimage.gaussian_filter(voxels, 5 * grade / spacing)
        field = torch.nn.functional.interpolate(
            torch.tensor(rng.normal(size=(1, 1, 3, 6, 6))), voxels.shape, mode="trilinear"
        )
        yield "bias", voxels * np.exp(3 * grade * field[0, 0].numpy()).astype(np.float32)
        yield (
            "noise",
            np.hypot(voxels + rng.normal(0, grade * level, voxels.shape), rng.normal(0, grade * level, voxels.shape)),
        )
        axis, cropped = rng.integers(3), voxels.copy()
        low, high = inside[:, axis].min(), inside[:, axis].max()
        depth = round(0.6 * grade * (high - low))
        np.moveaxis(cropped, axis, 0)[slice(low + depth) if rng.integers(2) else slice(high - depth + 1, None)] = 0
        yield "crop", cropped


def one_site(job: tuple[Path, str, Path]) -> list[dict[str, Any]]:
    table, site, runs = job
    torch.set_num_threads(1)
    model, rows = load_model(Location.parse(runs / f"without-{site}")), []
    design, specification = model.segmenter.design, model.specification
    for number, case in enumerate(read_cases(str(table))):
        found = inspect_case(case, METHODS["mr"]) if case.site == site else None
        for kind, voxels in degraded(found.image, found.mask, np.random.default_rng(number)) if found else ():
            scan = PreparedScan.of(replace(found.image, voxels=voxels.astype(np.float32)), specification.preprocessing)
            with torch.inference_mode():
                outline = design.outline(scan)
            mask = scan.mask_of(outline.vertices)
            signs = {name: value for name, value in vars(outline).items() if name != "vertices"}
            rows.append(
                {"case": case.name, "site": site, "kind": kind, "dsc": dice(mask.voxels, found.mask.voxels)}
                | {"flagged": bool(review_reasons(scan, outline, mask, specification)), **signs}
                | {
                    "cut": cut_share(scan, mask, specification.review.face_mm) if mask.voxels.any() else None,
                    "ml": mask.voxels.sum() * mask.grid.voxel_ml,
                }
            )
    return rows


def flagged(rows: list[dict[str, Any]], low: float, high: float) -> str:
    flags = [row["flagged"] for row in rows if low <= row["dsc"] < high]
    return f"{sum(flags)} of {len(flags)}" + (f" ({np.mean(flags):.0%})" if flags else "")


if __name__ == "__main__":
    given = arguments(__doc__, "table", "sites")
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        rows = [
            row for own in pool.map(one_site, [(given.table, site, given.sites) for site in "ABCD"], 1) for row in own
        ]
    write_csv(rows, Location.parse(given.sites / "review.csv"))
    halves = [[row for row in rows if row["site"] in sites] for sites in ("AB", "CD")]
    print_table(
        ["Masks", "Flagged at A and B", "Flagged at C and D"],
        [[name, *(flagged(half, *band) for half in halves)] for name, band in BANDS.items()],
    )
