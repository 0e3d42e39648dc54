"""Named arrays on one grid, each cut to the box of its values. They are small, and quick to save after every edit."""

import io
from collections.abc import Mapping
from zipfile import BadZipFile

import numpy as np

from prostaray.errors import InputError
from prostaray.geometry.metrics import bounding_box
from prostaray.storage.location import Location

SUFFIX = ".npz"


def write_cropped(arrays: Mapping[str, np.ndarray], destination: Location) -> None:
    """Writes the arrays, in their order. Zeros around each are left out."""
    parts = {"names": np.array(list(arrays))}
    for index, values in enumerate(arrays.values()):
        box = bounding_box(values) if values.any() else (slice(0, 0),) * values.ndim
        parts[f"values{index}"] = values[box]
        parts[f"place{index}"] = np.array([values.shape, [side.start for side in box]])
    stream = io.BytesIO()
    np.savez_compressed(stream, allow_pickle=False, **parts)
    destination.write_bytes(stream.getvalue())


def read_cropped(file: Location) -> dict[str, np.ndarray]:
    """The arrays again, at their full size."""
    arrays = {}
    try:
        with np.load(io.BytesIO(file.read_bytes())) as parts:
            for index, name in enumerate(parts["names"].tolist()):
                values, (shape, start) = parts[f"values{index}"], parts[f"place{index}"]
                arrays[name] = np.zeros(shape, values.dtype)
                arrays[name][tuple(map(slice, start, start + values.shape))] = values
    except (OSError, ValueError, KeyError, BadZipFile) as error:
        raise InputError(f"{file} is missing or damaged. Restore the hidden folder that it is in.") from error
    return arrays
