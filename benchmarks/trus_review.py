"""How well an ultrasound run's `needs_review` tells wrong masks from good ones, on its test subjects' images."""

from dataclasses import replace

import numpy as np

from benchmarks.common import arguments
from benchmarks.mr_review import print_flags
from prostaray.data.cohorts.datasets import read_cases
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.scans import read_scan
from prostaray.geometry.metrics import dice
from prostaray.models.trus.degrading import DEGRADATIONS, spoilt
from prostaray.runs.model_files import load_model
from prostaray.storage.location import Location

if __name__ == "__main__":
    given, rows = arguments(__doc__, "table", "run"), []
    segmenter, rng = load_model(Location.parse(given.run)).segmenter, np.random.default_rng(0)
    for case in read_cases(str(given.table)):
        if case.split == "test":
            gland = read_mask(case, (scan := read_scan(case)).grid).voxels
            kinds = {spoil.__name__: spoilt(scan.voxels, gland, spoil, rng) for spoil in DEGRADATIONS}
            for kind, voxels in ({"none": scan.voxels} | kinds).items():
                (result,) = segmenter.segment([replace(scan, voxels=voxels)])
                rows.append((kind, dice(result.mask.voxels, gland), result.expected_dsc or 0, result.needs_review))
    print_flags(rows)
