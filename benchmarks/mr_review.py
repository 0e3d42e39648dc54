"""How well `needs_review` tells wrong masks from good ones, at sites that set none of its thresholds.

Each case of a run goes to the fold that never saw it, with a predictor that is fitted to the other sites' cases alone.
"""

import multiprocessing
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import arguments, print_table
from prostaray.data.cohorts.datasets import read_cases
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.scans import read_scan
from prostaray.geometry.image import Image
from prostaray.geometry.metrics import dice
from prostaray.geometry.sampling import Volume
from prostaray.jobs.train.flag import with_expectation
from prostaray.models.expectation import Attempt
from prostaray.models.mr.degrading import DEGRADATIONS
from prostaray.models.mr.extent import Extent
from prostaray.runs.cache import ResultCache
from prostaray.runs.model_files import load_model
from prostaray.runs.run_folder import RunFolder
from prostaray.storage.hashes import digest
from prostaray.storage.location import Location

WRONG_BELOW, GOOD_FROM = 0.8, 0.85
Row = tuple[str, float, float, bool]  # the kind, the DSC, the expected DSC and the flag


def motion(scan: Volume, gland: Extent, grade: float, rng: np.random.Generator) -> np.ndarray:
    """The patient moves between the lines of k-space."""
    slices, _, columns = scan.values.shape
    shifts = rng.normal(0, 7 * grade / scan.spacing_mm[2], (slices, 1, columns))
    return np.abs(np.fft.ifft(np.fft.fft(scan.values) * np.exp(2j * np.pi * np.fft.fftfreq(columns) * shifts)))


def crop(scan: Volume, gland: Extent, grade: float, rng: np.random.Generator) -> np.ndarray:
    """The scan is blank beyond a plane through the gland."""
    axis, side = rng.integers(3), rng.choice([-1, 1])
    along = (np.indices(scan.values.shape, sparse=True)[axis] * scan.spacing_mm[axis] - gland.centre_mm[axis]) * side
    return scan.values * (along < gland.radii_mm[axis] * (1 - 1.2 * grade))


def spoilt(image: Image, mask: Image, rng: np.random.Generator) -> Iterator[tuple[str, Image]]:
    scan, gland = (Volume(own.voxels, image.grid.spacing_mm, np.zeros(3)) for own in (image, mask))
    yield "none", image
    for spoil in (*DEGRADATIONS, motion, crop):
        voxels = spoil(scan, Extent.of(gland), rng.uniform(0.15, 1), rng).astype(np.float32)
        yield spoil.__name__ + ", never trained on" * (spoil not in DEGRADATIONS), Image(voxels, image.grid)


def one_site(job: tuple[Path, str, Path]) -> list[Row]:
    table, site, run = job
    torch.set_num_threads(1)
    cases, model, rows = read_cases(str(table)), load_model(Location.parse(run)), []
    attempts = ResultCache(RunFolder(Location.parse(run)).attempts, list[Attempt]).get(digest(model.weights_bytes()))
    elsewhere = {case.name for case in cases if case.site != site}
    model = with_expectation(model, [one for one in attempts if one.case in elsewhere])
    folds = [replace(model, members=[own]).segmenter for own in model.members]
    for number, case in enumerate(cases):
        if case.site == site:
            mask = read_mask(case, (scan := read_scan(case)).grid).reordered()
            for kind, image in spoilt(scan.reordered(), mask, np.random.default_rng(number)):
                (result,) = folds[case.fold].segment([image])
                rows.append((kind, dice(result.mask.voxels, mask.voxels), result.expected_dsc, result.needs_review))
    return rows


def flagged(rows: list[Row], low: float, high: float) -> str:
    flags = [flag for _, dsc, _, flag in rows if low <= dsc < high]
    return f"{sum(flags)} of {len(flags)}" + (f" ({np.mean(flags):.0%})" if len(flags) > 9 else "")


def print_flags(rows: list[Row]) -> None:
    """Prints how many wrong and good masks were flagged, for each kind of degradation and for all."""
    kinds = {kind: [row for row in rows if row[0] == kind] for kind, *_ in rows} | {"all": rows}
    print_table(
        ["Spoilt by", "Wrong masks flagged", "Good masks flagged", "Median error of `expected_dsc`"],
        (
            [
                kind,
                flagged(own, 0, WRONG_BELOW),
                flagged(own, GOOD_FROM, 2),
                f"{np.median([abs(row[1] - row[2]) for row in own]):.3f}",
            ]
            for kind, own in kinds.items()
        ),
    )


if __name__ == "__main__":
    given = arguments(__doc__, "table", "run")
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        rows = [
            row for own in pool.map(one_site, [(given.table, site, given.run) for site in "ABCD"], 1) for row in own
        ]
    print_flags(rows)
