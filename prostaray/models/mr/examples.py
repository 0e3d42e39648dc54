"""Make a training example of a labelled scan."""

from dataclasses import replace

import numpy as np

from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.geometry.mesh import icosphere, voxelise
from prostaray.geometry.metrics import bounding_box, dice
from prostaray.models.mr.example import Example
from prostaray.models.mr.extent import Extent
from prostaray.models.mr.published import hough
from prostaray.models.mr.scan import PreparedScan
from prostaray.models.mr.specification import MrSpecification
from prostaray.models.mr.surface.fitting import fit_surface, intensity_around

# As far from the gland's surface as a perturbed box or a coarse subvolume mostly reaches.
MARGIN_MM = 36.0
# A mesh holds real glands and transition zones to DSC 0.92 or more, and a peripheral zone to about 0.5.
MIN_HELD_DSC = 0.85


def prepare(image: Image, mask: Image, specification: MrSpecification = MrSpecification()) -> Example:
    """Resamples the scan and fits the mesh to its mask. A mask that the mesh cannot hold is refused."""
    grids, sphere = specification.preprocessing, icosphere()
    scan = PreparedScan.of(image, grids)
    reference = scan.working_mask(mask)
    extent = Extent.of(reference)
    vertices = fit_surface(reference, extent)
    inside = np.asarray(reference.values)
    labelled = inside.any((1, 2))  # a slice that was skipped has its own warning
    held = dice(voxelise(vertices / reference.spacing_mm, sphere.triangles, inside.shape)[labelled], inside[labelled])
    if held < MIN_HELD_DSC:
        raise InputError(
            f"the MR method draws one rounded surface, which holds only DSC {held:.2f} of this mask. A crescent, a "
            "ring or several parts cannot be the main structure: choose the whole gland with --structure or --labels."
        )
    low, high = vertices.min(0), vertices.max(0)
    near = reference.cropped(low - 12, high + 12)
    structures, reaches, beyond_mm = {}, {}, np.zeros(3)
    for name, voxels in mask.reordered().layers.items():
        ends_mm = np.array([extent.centre_mm] * 2)
        if voxels.any():
            ends_mm = np.array([(side.start, side.stop - 1) for side in bounding_box(voxels)]).T * reference.spacing_mm
            reaches[name] = np.abs(ends_mm - extent.centre_mm).max(0) / extent.box_unit_mm
        own = replace(reference, values=voxels).cropped(ends_mm[0] - 6, ends_mm[1] + 6).resampled(grids.fine_mm)
        structures[name] = replace(own, values=np.rint(255 * np.asarray(own.values)).astype(np.uint8))
        beyond_mm = np.max([beyond_mm, low - ends_mm[0], ends_mm[1] - high], axis=0)
    margin_mm = np.maximum(MARGIN_MM, beyond_mm + MARGIN_MM / 2)
    channels = {name: own.cropped(low - margin_mm, high + margin_mm) for name, own in scan.channels.items()}
    return Example(
        channels={name: replace(own, values=np.asarray(own.values, np.float16)) for name, own in channels.items()},
        structures=structures,
        reaches=reaches,
        fine=scan.fine.cropped(low - margin_mm, high + margin_mm),
        mask=near.resampled(grids.fine_mm),
        coarse=scan.coarse,
        coarse_mask=near.resampled(grids.coarse_mm),
        extent=extent,
        vertices=vertices,
        centres=sphere.centring @ vertices,
        normals=sphere.smooth_normals(vertices),
        intensity=intensity_around(scan.fine, vertices),
        edges=hough.edges_around(scan.coarse, extent, specification.hough),
    )
