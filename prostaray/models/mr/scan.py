"""A scan as the MR method sees it: slices to the head, blank margins cut, intensities on a common scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.mesh import icosphere, voxelise
from prostaray.geometry.metrics import bounding_box
from prostaray.geometry.sampling import Volume
from prostaray.geometry.separable import resampled_along_axes
from prostaray.models.mr.channels import scaled_channel
from prostaray.models.mr.specification import Preprocessing
from prostaray.models.specification import Structure
from prostaray.models.structures import structure_masks

MIN_SLICES, MIN_WIDTH_MM = 3, 20.0


@dataclass(frozen=True, eq=False)
class PreparedScan:
    """The working frame follows the acquired slices, as the readers who drew the masks did."""

    fine: Volume  # non-negative, with a mean of one
    coarse: Volume  # contrast against the neighbourhood: free of the coil's bias and of the field of view
    upright: Grid  # voxel (i, j, k) of this grid lies at (i, j, k) * spacing in the working frame
    stored: Grid
    channels: Mapping[str, Volume]  # the further ones, on the grid of `fine`

    @staticmethod
    def of(image: Image, grids: Preprocessing) -> "PreparedScan":
        """Turns a scan upright and resamples it. One that cannot be a volume of a pelvis is refused."""
        if not image.grid.slice_step_known or min(image.grid.shape) < MIN_SLICES:
            raise InputError(
                f"the MR method needs a 3D scan of at least {MIN_SLICES} slices with a known step between them, "
                f"and this one is {' x '.join(map(str, image.grid.shape[::-1]))}. Give the whole T2 series."
            )
        upright = image.reordered()
        lowest = upright.voxels.min()
        if lowest == upright.voxels.max():
            raise InputError("every voxel has the same value. Export the scan again.")
        # Padding is zero even where tissue is negative, as in a scan that was standardised first.
        content = _without_blank_margins(Volume(upright.voxels, upright.grid.spacing_mm, np.zeros(3)), 0)
        content = _without_blank_margins(content, lowest)
        if (content.shape * content.spacing_mm)[1:].min() < MIN_WIDTH_MM:
            raise InputError(f"its content is under {MIN_WIDTH_MM:g} mm wide. Check the scan and its spacing.")
        fine = content.resampled(grids.fine_mm)
        box = tuple(
            map(slice, first := np.rint(content.origin_mm / content.spacing_mm).astype(int), first + content.shape)
        )
        channels = {
            name: replace(content, values=scaled_channel(name, values[box])).resampled(grids.fine_mm)
            for name, values in upright.layers.items()
        }
        return PreparedScan(fine, fine, upright.grid, image.grid, channels).showing(np.asarray(fine.values), grids)

    def showing(self, values: np.ndarray, grids: Preprocessing) -> "PreparedScan":
        """The scan with these values on its fine grid, brought to the common scale."""
        values = np.maximum(values - np.percentile(values[:, ::3, ::3], 0.1), 0)
        fine = replace(self.fine, values=np.minimum(values / max(values.mean(), 1e-30), 1e3))
        return replace(self, fine=fine, coarse=_local_contrast(fine.resampled(grids.coarse_mm), grids))

    def working_mask(self, mask: Image) -> Volume:
        """A mask of this scan, in the working frame."""
        return Volume(mask.reordered().voxels, self.upright.spacing_mm, np.zeros(3))

    @property
    def content(self) -> tuple[slice, ...]:
        """The part of the upright grid that is not blank margin."""
        first = np.rint((self.fine.origin_mm - self.fine.spacing_mm / 2) / self.upright.spacing_mm + 0.5).astype(int)
        shape = np.rint(self.fine.shape * self.fine.spacing_mm / self.upright.spacing_mm).astype(int)
        return tuple(slice(start, start + size) for start, size in zip(first, shape, strict=True))

    def mask_of(
        self, vertices: np.ndarray | None, structures: Sequence[Structure] = (), maps: Sequence[Volume] = ()
    ) -> Image:
        """A surface in the working frame as a mask on the scan's own grid, with a layer for each structure's map."""
        voxels = np.zeros(self.upright.shape, bool)
        if vertices is not None:
            indices = vertices / self.upright.spacing_mm - [part.start for part in self.content]
            voxels[self.content] = voxelise(indices, icosphere().triangles, voxels[self.content].shape)
        layers = {own.name: np.zeros_like(voxels) for own in structures}
        if maps:
            box = self._around(maps[0], voxels)
            # Zones reach to the gland's edge even where that has left the box.
            sampled = [
                self._sampled(one, box, zero_outside=own.relation != "divides")
                for one, own in zip(maps, structures, strict=True)
            ]
            for name, inside in structure_masks(structures, np.stack(sampled), voxels[box]).items():
                layers[name][box] = inside
        return Image(voxels, self.upright, layers).stored_as(self.stored)

    def map_of(self, volume: Volume | None) -> np.ndarray:
        """A map in the working frame on the scan's own grid, and zero beyond it."""
        values = np.zeros(self.upright.shape, np.float32)
        if volume is not None:
            box = self._around(volume)
            values[box] = self._sampled(volume, box, zero_outside=True)
        return Image(values, self.upright).stored_as(self.stored).voxels

    def _sampled(self, volume: Volume, box: tuple[slice, ...], zero_outside: bool) -> np.ndarray:
        axes = zip(box, self.upright.spacing_mm, volume.origin_mm, volume.spacing_mm, strict=True)
        indices = [(np.r_[side] * own_mm - origin_mm) / step_mm for side, own_mm, origin_mm, step_mm in axes]
        return resampled_along_axes(np.asarray(volume.values), indices, zero_outside)

    def _around(self, volume: Volume, gland: np.ndarray | None = None) -> tuple[slice, ...]:
        """The part of the upright grid's content that covers the volume and the gland."""
        ends_mm = volume.origin_mm + np.outer([0, 1], volume.shape * volume.spacing_mm)
        ends = (ends_mm / self.upright.spacing_mm).astype(int)
        if gland is not None and gland.any():
            inner = np.transpose([(side.start, side.stop) for side in bounding_box(gland)])
            ends = np.array([np.minimum(ends[0], inner[0]), np.maximum(ends[1], inner[1])])
        return tuple(slice(*own.clip(side.start, side.stop)) for own, side in zip(ends.T, self.content, strict=True))


def _without_blank_margins(volume: Volume, blank: float) -> Volume:
    filled = np.asarray(volume.values) != blank
    used = [np.flatnonzero(filled.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if not len(used[0]):
        return volume
    values = volume.values[tuple(slice(index[0], index[-1] + 1) for index in used)]
    return Volume(values, volume.spacing_mm, volume.origin_mm + [index[0] for index in used] * volume.spacing_mm)


def _local_contrast(volume: Volume, widths: Preprocessing) -> Volume:
    """Detail against its surroundings, at unit strength everywhere: scanners differ in contrast as well as in bias."""

    def around(values: np.ndarray, width_mm: float) -> np.ndarray:
        return ndimage.gaussian_filter(values, width_mm / volume.spacing_mm, truncate=2.5)

    values = np.asarray(volume.values)
    level = around(values, widths.level_mm)
    floor = 0.3 * level + 0.02
    ratio = 2.5 * np.log((values + floor) / (level + floor))
    detail = ratio - around(ratio, widths.detail_mm)
    contrast = detail / np.sqrt(around(detail**2, widths.strength_mm) + 0.01)
    return Volume(contrast.astype(np.float32), volume.spacing_mm, volume.origin_mm)
