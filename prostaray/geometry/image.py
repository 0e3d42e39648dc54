"""One image type that carries its geometry.

Arrays are always (slice, row, column); a 2D image has one slice. Patient points are (x, y, z) in LPS millimetres.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import permutations

import numpy as np

# Slices run to the head, rows to the back, columns to the patient's left.
AXIAL_AXES = np.eye(3)[:, ::-1]
PLANES = ("axial", "coronal", "sagittal")  # across each of those axes
THICK_SLICE_RATIO = 1.5
_ORDERS = np.array(list(permutations(range(3))))


@dataclass(frozen=True, eq=False)
class Grid:
    """Where an array's voxels lie in the patient."""

    shape: tuple[int, ...]
    spacing_mm: np.ndarray  # in array order
    origin_mm: np.ndarray = field(default_factory=lambda: np.zeros(3))  # centre of voxel (0, 0, 0)
    axes: np.ndarray = field(default_factory=AXIAL_AXES.copy)  # column k is the patient direction of array axis k
    in_patient_frame: bool = True  # false for pictures and other files that do not say where the head is
    slice_step_known: bool = True  # if false, spacing_mm[0] is a placeholder that no result may depend on
    stored_as_2d: bool = False
    nifti_placement: tuple[float, ...] | None = None  # its file's pixdim, qform and sform, which masks on it copy

    def to_patient(self, indices: np.ndarray) -> np.ndarray:
        """Converts (slice, row, column) indices to LPS millimetres."""
        return (indices * self.spacing_mm) @ self.axes.T + self.origin_mm

    def to_index(self, points_mm: np.ndarray) -> np.ndarray:
        """Converts LPS millimetres to fractional (slice, row, column) indices."""
        return (points_mm - self.origin_mm) @ np.linalg.inv(self.axes).T / self.spacing_mm

    @property
    def voxel_ml(self) -> float | None:
        """One voxel's volume, if the step between slices is known."""
        return float(np.prod(self.spacing_mm)) / 1000 if self.slice_step_known else None

    @property
    def plane(self) -> str | None:
        """How the slices lie in the patient. None without a patient frame, or if no axis has markedly thick steps."""
        spacing_mm = self.spacing_mm[self.reordering_to(AXIAL_AXES)[0]]
        is_sliced = self.in_patient_frame and spacing_mm.max() > THICK_SLICE_RATIO * np.median(spacing_mm)
        return PLANES[spacing_mm.argmax()] if is_sliced else None

    def reordering_to(self, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The order of array axes, and which of them then to reverse, that comes closest to `axes`."""
        cosines = axes.T @ self.axes
        order = _ORDERS[np.abs(cosines)[np.arange(3), _ORDERS].sum(1).argmax()]
        return order, cosines[np.arange(3), order] < 0


@dataclass(frozen=True, eq=False)
class Image:
    """A scan (float32, finite) or a mask (bool), with any further arrays on the same grid as its layers.

    A scan's layers are its further channels, NaN outside their fields. A mask's are its further structures.
    """

    voxels: np.ndarray
    grid: Grid
    layers: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.voxels.shape != tuple(self.grid.shape):
            raise ValueError(f"expected voxels of shape {self.grid.shape}, got {self.voxels.shape}")

    def reordered(self, axes: np.ndarray = AXIAL_AXES) -> "Image":
        """The same voxels at the same patient points, stored as nearly along `axes` as swaps and flips allow."""
        order, reverse = self.grid.reordering_to(axes)
        voxels = np.flip(self.voxels.transpose(order), tuple(np.flatnonzero(reverse)))
        first = np.zeros(3)
        first[order] = reverse * (np.array(voxels.shape) - 1)
        grid = replace(
            self.grid,
            shape=voxels.shape,
            spacing_mm=self.grid.spacing_mm[order],
            origin_mm=self.grid.to_patient(first),
            axes=self.grid.axes[:, order] * np.where(reverse, -1, 1),
            nifti_placement=None,
        )
        # torch refuses the negative stride that a flipped axis of length one keeps.
        layers = {name: Image(values, self.grid).reordered(axes).voxels for name, values in self.layers.items()}
        return Image(voxels.copy() if reverse.any() else np.ascontiguousarray(voxels), grid, layers)

    def stored_as(self, grid: Grid) -> "Image":
        """The image on `grid`, which differs from its own only in the order and direction of the axes."""
        return replace(self.reordered(grid.axes), grid=grid)

    def by_structure(self) -> dict[str, "Image"]:
        """A mask's gland and each of its layers, as masks of their own."""
        return {name: Image(voxels, self.grid) for name, voxels in {"gland": self.voxels, **self.layers}.items()}

    def layer_digests(self) -> dict[str, str]:
        """The digest of each layer."""
        return {name: Image(values, self.grid).digest() for name, values in self.layers.items()}

    def digest(self) -> str:
        """Names the voxel values, whatever file format and axis order they were stored in."""
        voxels = Image(self.voxels, self.grid).reordered().voxels.astype(np.float32, copy=False)
        return hashlib.sha256(str(voxels.shape).encode() + voxels.tobytes()).hexdigest()[:32]
