"""Small scans and masks with no symmetry, so that any mirror, swap or shift shows."""

import os
from itertools import permutations, product
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from prostaray.data.cases import Case
from prostaray.data.formats.images.itk import to_itk
from prostaray.data.formats.images.writing import write_image
from prostaray.geometry.image import AXIAL_AXES, Grid, Image
from prostaray.storage.location import Location

ORIENTATIONS = [np.eye(3)[:, order] * signs for order in permutations(range(3)) for signs in product((1, -1), repeat=3)]
LPS_TO_RAS = np.diag([-1, -1, 1, 1])
GLAND_LEVEL = 500
needs_links = pytest.mark.skipif(os.name == "nt", reason="Windows lets only some users make symbolic links")


def oblique_grid(seed: int = 0, shape: tuple[int, ...] = (8, 20, 24)) -> Grid:
    random = np.random.default_rng(seed)
    tilt = Rotation.from_rotvec(random.uniform(-0.3, 0.3, 3)).as_matrix()
    return Grid(shape, np.array([4.0, 2.0, 1.5]), random.uniform(-100, 100, 3), tilt @ AXIAL_AXES)


def scan_and_mask(seed: int = 0, shape: tuple[int, ...] = (8, 20, 24)) -> tuple[Image, Image]:
    """The gland is exactly the voxels above GLAND_LEVEL."""
    grid = oblique_grid(seed, shape)
    z, y, x = (np.indices(shape).T / shape - (0.42, 0.55, 0.4)).T
    gland = (z / 0.33) ** 2 + (y / 0.3) ** 2 + ((x - 0.4 * y + 0.2 * z) / 0.28) ** 2 < 1
    voxels = np.random.default_rng(seed).integers(0, 200, shape) + 800 * gland
    return Image(voxels.astype(np.float32), grid), Image(gland, grid)


def at(path: Path) -> Location:
    return Location.parse(path)


def saved(image: Image, path: Path) -> Location:
    write_image(image, at(path))
    return at(path)


def case_of(image: Path, mask: Path | None = None, **fields) -> Case:
    return Case("one", "one", at(image), at(mask) if mask else None, **fields)


def save_segments(segments: list[tuple[str, int, int]], layers: list[np.ndarray], grid: Grid, path: Path) -> Path:
    """A .seg.nrrd as 3D Slicer writes it. Each segment has a name, a layer and a value."""
    image = sitk.Compose([to_itk(Image(voxels.astype(np.uint8), grid)) for voxels in layers])
    for index, segment in enumerate(segments):
        for key, text in zip(("Name", "Layer", "LabelValue"), segment, strict=True):
            image.SetMetaData(f"Segment{index}_{key}", str(text))
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)
    return path


def affine_of(grid: Grid) -> np.ndarray:
    """From (column, row, slice) to RAS, as NIfTI has it."""
    affine = np.eye(4)
    affine[:3] = np.column_stack([(grid.axes * grid.spacing_mm)[:, ::-1], grid.origin_mm])
    return LPS_TO_RAS @ affine


def save_with_nibabel(voxels: np.ndarray, affine: np.ndarray, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels.T, affine), path)
    return path


def points_of(mask: Image) -> np.ndarray:
    return mask.grid.to_patient(np.argwhere(mask.voxels))


def points_by_nibabel(path: Path) -> np.ndarray:
    image = nibabel.load(path)
    return nibabel.affines.apply_affine(LPS_TO_RAS @ image.affine, np.argwhere(image.get_fdata()))


def same_points(first: np.ndarray, second: np.ndarray) -> bool:
    return len(first) == len(second) > 0 and KDTree(first).query(second)[0].max() < 0.01


def listing(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in paths if ".prostaray" not in path.parts and path.name != "overview.html")
