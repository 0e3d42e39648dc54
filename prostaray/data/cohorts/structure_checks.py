"""Measure a case's further structures against its gland, and warn of a label that looks wrong."""

from collections.abc import Iterator, Mapping
from itertools import combinations_with_replacement

import numpy as np

from prostaray.data.structures import are_all_zones, is_zone
from prostaray.geometry.image import Image
from prostaray.geometry.metrics import bounding_box, dice

WHOLE_GLAND_DSC, MIN_ZONES_DSC = 0.85, 0.7
Overlaps = Mapping[tuple[str, str], int]


def overlaps_of(mask: Image) -> Overlaps:
    """The voxels that each two structures share, "gland" included. A structure shares all of its own with itself."""
    every = {"gland": mask.voxels, **mask.layers}
    if not mask.layers or not (anywhere := np.any(list(every.values()), axis=0)).any():
        return {(name, name): 0 for name in mask.layers}
    box, counts = bounding_box(anywhere), {}
    for one, other in combinations_with_replacement(every, 2):
        counts[one, other] = counts[other, one] = int(np.count_nonzero(every[one][box] & every[other][box]))
    return counts


def suspect_labels(mask: Image) -> Iterator[str]:
    """What looks wrong with the layers, in words. Single slices are not judged: any structure may miss one."""
    if len(mask.voxels) == 1 or not mask.voxels.any():
        return
    zones = [name for name in mask.layers if is_zone(name)]
    empty = [name for name in zones if not mask.layers[name].any()]
    for name, voxels in mask.layers.items():
        is_inner_zone = name in zones and name[0] != "p"  # which does fill most of an enlarged gland
        if (empty or not is_inner_zone) and dice(voxels, mask.voxels) > WHOLE_GLAND_DSC:
            yield f"{name} covers the whole gland"
    yield from (f"{name} is empty, and every gland has one" for name in empty if name[0] in "pt")
    if (
        are_all_zones(zones)
        and dice(np.any([mask.layers[name] for name in zones], axis=0), mask.voxels) < MIN_ZONES_DSC
    ):
        yield f"{' and '.join(zones)} do not make up the gland"
