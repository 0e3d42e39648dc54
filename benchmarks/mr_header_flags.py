"""How often a wrong header or a cut-off gland gets its own review reason, under the packaged model.

The rules were set on sites A and B; C and D measure them.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage

from benchmarks.common import arguments, print_table
from prostaray.data.cohorts.checks import inspect_case
from prostaray.data.cohorts.datasets import read_cases
from prostaray.geometry.image import Image
from prostaray.jobs.loaded_model import open_model
from prostaray.models.methods import METHODS

ANY = ("header", "slices are", "cut off")


def variants(image: Image, mask: Image) -> Iterator[tuple[str, Image, tuple[str, ...]]]:
    """Each change of an upright scan, with the words of the reasons that are counted for it."""

    def stated(voxels: np.ndarray, *spacing_mm: float) -> Image:
        return Image(voxels, replace(image.grid, shape=voxels.shape, spacing_mm=np.array(spacing_mm, float)))

    def resampled(*spacing_mm: float) -> Image:
        return stated(ndimage.zoom(image.voxels, image.grid.spacing_mm / spacing_mm, order=1), *spacing_mm)

    gland = np.flatnonzero(mask.voxels.any((1, 2)))
    yield "As it is", image, ANY
    yield "Resampled to a true 1 mm", resampled(1, 1, 1), ANY
    yield "All spacings lost", stated(image.voxels, 1, 1, 1), ("header",)
    yield "Slice step given as 1 mm", stated(image.voxels, 1, *image.grid.spacing_mm[1:]), ("header",)
    apex = gland[0] + round(len(gland) / 4)
    yield "A quarter of the gland's length cut off", stated(image.voxels[apex:], *image.grid.spacing_mm), ("cut off",)
    yield "Resliced as coronal", resampled(0.8, 3.5, 0.8), ("coronal",)
    yield "Resliced as sagittal", resampled(0.8, 0.8, 3.5), ("sagittal",)


if __name__ == "__main__":
    segmenter, flagged, total = open_model(None).segmenter, Counter(), Counter()
    for case in read_cases(str(arguments(__doc__, "table").table)):
        found, half = inspect_case(case, METHODS["mr"]), "AB" if case.site in "AB" else "CD"
        for name, image, words in variants(found.image.reordered(), found.mask.reordered()):
            reasons = "; ".join(segmenter.segment([image])[0].review_reasons)
            flagged[name, half] += any(word in reasons for word in words)
            total[name, half] += 1
    print_table(
        ["Scan", "Flagged at A and B", "Flagged at C and D"],
        [
            [name, *(f"{flagged[name, half]} of {total[name, half]}" for half in ("AB", "CD"))]
            for name in dict.fromkeys(name for name, _ in total)
        ],
    )
