"""The masks that are kept beside a record: the model's own with its maps, and those after each edit in `review`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from prostaray.data.formats.cropped import SUFFIX, read_cropped, write_cropped
from prostaray.data.structures import MAIN
from prostaray.geometry.image import Image
from prostaray.runs.results.records import Record, Slot
from prostaray.storage.hashes import digest


@dataclass(frozen=True, eq=False)
class Saved:
    """Masks on the scan's stored grid."""

    masks: Mapping[str, Image]  # by structure
    working: Mapping[str, np.ndarray] = field(default_factory=dict)  # such as the maps, or the clicks so far


def save_masks(slot: Slot, record: Record, kind: str, saved: Saved) -> str:
    """Writes them, and returns the file's name. The gland goes first, under the name that outputs give it."""
    masks = {
        record.main_structure if name == MAIN else name: saved.masks[name].voxels
        for name in sorted(saved.masks, key=lambda name: name != MAIN)
    }
    name = f"{kind}-{digest(record.key, record.job, record.review.revision)}{SUFFIX}"
    write_cropped(masks | {f"_{key}": values for key, values in saved.working.items()}, slot.place / name)
    return name


def load_masks(slot: Slot, record: Record, name: str) -> Saved:
    """Reads them."""
    assert record.true_grid
    arrays, grid = read_cropped(slot.place / name), record.true_grid.grid()
    return Saved(
        {
            MAIN if index == 0 else key: Image(one, grid)
            for index, (key, one) in enumerate(arrays.items())
            if key[0] != "_"
        },
        {key[1:]: values for key, values in arrays.items() if key[0] == "_"},
    )
