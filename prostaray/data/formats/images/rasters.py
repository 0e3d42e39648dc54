"""Voxels as a file stores them, before they are taken for a scan or a mask."""

from dataclasses import dataclass, field, replace

import numpy as np

from prostaray.data.formats.images.limits import check_physical_size, sizes
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
SPACING_RTOL = 0.01
CHUNK_BYTES = 1 << 22


@dataclass(frozen=True, eq=False)
class Raster:
    """The values and the geometry of a file."""

    values: np.ndarray  # (slice, row, column, channel)
    grid: Grid
    source: str
    pixel_size_known: bool = True
    colour: bool = False  # the channels are red, green, blue and perhaps alpha
    header: dict[str, str] = field(default_factory=dict)

    def sized_grid(self, spacing_mm: tuple[float, ...] | None) -> Grid:
        """The grid, with what the file leaves open taken from the user's X[, Y[, Z]]."""
        grid = self.grid
        if spacing_mm is not None:
            grid = self._completed(spacing_mm)
        elif not self.pixel_size_known:
            raise InputError(
                f"{self.source} does not state its pixel size. Give it in millimetres with --spacing-mm X[,Y[,Z]], "
                "or in a `spacing_mm` column of the case table."
            )
        check_physical_size(grid, self.source)
        return grid

    def grey(self, spacing_mm: tuple[float, ...] | None = None, channel: int | None = None) -> Image:
        """Returns one channel, or the brightness of colours, as a scan."""
        grid = self.sized_grid(spacing_mm)
        channels = self.values.shape[-1]
        if np.iscomplexobj(self.values):
            raise InputError(f"{self.source} holds complex numbers. Export the magnitude image.")
        if channel is not None and channel < channels:
            voxels = self.values[..., channel]
        elif channel is None and channels == 1:
            voxels = self.values[..., 0]
        elif channel is None and self.colour:
            voxels = self.values[..., 0] if self.is_grey else self.values[..., :3] @ LUMA
        elif channels == 1:
            raise InputError(f"{self.source} holds one volume, and no channel {channel}. Leave out --channel for it.")
        else:
            raise InputError(
                f"{self.source} holds {channels} volumes. Say which to read with --channel, from 0 to {channels - 1} "
                "(in the Decathlon, T2 is 0)."
            )
        return Image(_finite(voxels, self.source), grid)

    @property
    def is_grey(self) -> bool:
        """Whether its three colours are equal everywhere."""
        return bool((self.values[..., 1:3] == self.values[..., :1]).all())

    def _completed(self, spacing_mm: tuple[float, ...]) -> Grid:
        stored = self.grid.spacing_mm
        x, y = (spacing_mm * 2)[:2]
        step_given = len(spacing_mm) == 3 and self.grid.shape[0] > 1
        given = np.array([spacing_mm[2] if step_given else stored[0], y, x])
        # Converters write 1 where they know no better.
        is_placeholder = not self.pixel_size_known or bool((stored[1:] == 1).all())
        is_open = np.array(
            [not self.grid.slice_step_known or (is_placeholder and stored[0] == 1), *[is_placeholder] * 2]
        )
        if not (is_open | np.isclose(given, stored, rtol=SPACING_RTOL)).all():
            raise InputError(
                f"{self.source} states a spacing of {sizes(stored[::-1])} mm, but {sizes(spacing_mm)} mm was given. "
                "Leave out --spacing-mm or `spacing_mm` for this file, or correct its header."
            )
        # A header whose pixel size proves to be a placeholder has not measured its slice step either.
        step_disproved = is_open[0] and not np.allclose(given[1:], stored[1:])
        return replace(
            self.grid,
            spacing_mm=np.where(is_open, given, stored),
            nifti_placement=None,
            slice_step_known=step_given or (self.grid.slice_step_known and not step_disproved),
        )


def damaged(source: object, reason: object) -> InputError:
    """The error for a file whose checksum or length shows that it is not as it was written."""
    return InputError(f"Cannot read {source}: it is damaged or cut short ({reason}). Copy it again.")


def checked_size(grid: Grid, source: object) -> Grid:
    """Holds a file's grid against the limits. A spacing of 1 may be a placeholder that the user is about to replace."""
    check_physical_size(grid if (grid.spacing_mm != 1).any() else replace(grid, shape=(1, 1, 1)), source)
    return grid


def picture_grid(shape: tuple[int, ...], pixel_mm: tuple[float, float] = (1, 1)) -> Grid:
    """For frames that say neither where the patient is nor how far apart they are. `pixel_mm` is (row, column)."""
    spacing_mm = np.array([1.0, *pixel_mm])
    return Grid(shape, spacing_mm, in_patient_frame=False, slice_step_known=False, stored_as_2d=shape[0] == 1)


def _finite(voxels: np.ndarray, source: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        voxels = np.array(voxels, np.float32, order="C")
    finite = np.isfinite(voxels)
    if not finite.any():
        raise InputError(f"{source} holds only NaN or infinite values. Export it again.")
    # Zero is what ITK's NIfTI reader puts there, so that every format gives one result.
    voxels[~finite] = 0
    return voxels
