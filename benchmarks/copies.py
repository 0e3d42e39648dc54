"""Ten transformed copies of each MR case, and a short schedule for them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from prostaray.data.cohorts.checks import inspect_case
from prostaray.data.cohorts.datasets import read_cases
from prostaray.geometry.image import Image
from prostaray.models.methods import METHODS
from prostaray.models.mr.settings import Cascade

COPIES, SHORTER_BY = 10, 5
STEPS = {name: getattr(Cascade(), name).steps // SHORTER_BY for name in ("locator", "gland", "boundary")}


def copies(table: Path) -> Iterator[tuple[str, int, Image, Image]]:
    """Each is scaled, and every second one mirrored. Gives the subject, the copy's number, the scan and its mask."""
    for case in read_cases(str(table)):
        found = inspect_case(case, METHODS["mr"])
        for copy in range(COPIES):
            grid = replace(found.image.grid, spacing_mm=found.image.grid.spacing_mm * (0.9 + 0.02 * copy))
            scan, mask = (one.voxels[..., :: (-1) ** copy] for one in (found.image, found.mask))
            yield case.subject, copy, Image(scan + copy, grid), Image(mask, grid)
