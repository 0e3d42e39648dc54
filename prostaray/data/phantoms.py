"""Generated scans with known masks, for the demo and the tests. They look like anatomy only from afar."""

import numpy as np
from scipy import ndimage

from prostaray.geometry.image import Grid, Image


def _texture(rng: np.random.Generator, grid: Grid, size_mm: float | tuple[float, ...]) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.standard_normal(grid.shape), size_mm / grid.spacing_mm, mode="wrap")
    return field / field.std()


def _points(grid: Grid) -> np.ndarray:
    """Millimetres from the grid's middle, in array order."""
    return (np.moveaxis(np.indices(grid.shape), 0, -1) - (np.array(grid.shape) - 1) / 2) * grid.spacing_mm


def _ellipsoid(points: np.ndarray, centre: np.ndarray | list[float], radii: np.ndarray | list[float]) -> np.ndarray:
    return np.linalg.norm((points - centre) / radii, axis=-1)


def _gland(points: np.ndarray, radii: np.ndarray, rng: np.random.Generator, grid: Grid) -> np.ndarray:
    """Below one inside: wider at the base and at the back, with lumps."""
    along, back, _ = np.moveaxis(points / radii, -1, 0).clip(-1.5, 1.5)
    taper = np.stack([np.ones_like(along), 1 + 0.12 * along, 1 + 0.15 * along + 0.15 * back], -1)
    return _ellipsoid(points / taper, [0, 0, 0], radii) + 0.03 * _texture(rng, grid, 8)


def mr_phantom(seed: int, pixel_mm: float = 1.5) -> tuple[Image, Image]:
    """A T2-like pelvis: a two-zone gland off the middle, with bladder, rectum, muscles, a bias field and noise."""
    rng = np.random.default_rng([1, seed])
    grid = Grid((22, *[round(130 / pixel_mm)] * 2), np.array([3.5, pixel_mm, pixel_mm]), rng.uniform(-80, -40, 3))
    points = _points(grid) - rng.uniform(-1, 1, 3) * [5, 14, 14]
    radii = np.array([21, 18, 24]) * rng.uniform(0.85, 1.15) * rng.uniform(0.92, 1.08, 3)
    gland = _gland(points, radii, rng, grid)
    tissue = 0.75 + 0.15 * _texture(rng, grid, 2.5)
    for side in (-1, 1):
        tissue[_ellipsoid(points, [0, 0, side * (radii[2] + 24)], [90, 34, 13]) < 1] = 0.22
    tissue[_ellipsoid(points, [radii[0] + 14, -14, 0], [18, 22, 28]) < 1] = 1.25
    tissue[_ellipsoid(points, [0, radii[1] + 15, 0], [200, 12, 15]) < 1] = 0.12
    tissue[gland < 1.06] = 0.3
    tissue[gland < 0.97] = 0.95
    inner = (_ellipsoid(points, [2, -4, 0], radii * 0.7) < 1) & (gland < 0.97)
    tissue[inner] = (0.5 + 0.1 * _texture(rng, grid, 1.5))[inner]
    tissue = ndimage.gaussian_filter(tissue, 0.7 / grid.spacing_mm) * np.exp(0.15 * _texture(rng, grid, 30))
    voxels = np.abs(tissue + rng.normal(0, 0.04, grid.shape)) * rng.uniform(300, 1500) + 1
    return Image(np.rint(voxels).astype(np.float32), grid), Image(gland < 1, grid)


def trus_phantom(seed: int, pixel_mm: float = 0.8) -> tuple[Image, Image]:
    """A sweep from base to apex, seen from a probe below: speckle, shadows, and edges that fade at the ends."""
    rng = np.random.default_rng([2, seed])
    shape = (9, round(64 / pixel_mm), round(76 / pixel_mm))
    grid = Grid(shape, np.array([6, pixel_mm, pixel_mm]), in_patient_frame=False)
    field = _points(grid)
    points = (field - rng.uniform(-1, 1, 3) * [2, 4, 4]) * [-1, 1, 1]
    gland = _gland(points, np.array([21, 16, 22]) * rng.uniform(0.88, 1.1, 3), rng, grid)
    contrast = (0.5 - 0.25 * np.abs(points[..., 0]) / 24) * (1 + 0.3 * _texture(rng, grid, 7)).clip(0.2, 1.4)
    echo = (1 - contrast * ndimage.gaussian_filter((gland < 1) * 1.0, (0, 1, 1))) * (1 + 0.08 * _texture(rng, grid, 3))
    height = 42 - field[..., 1]
    angle, depth = np.arctan2(field[..., 2], height), np.hypot(field[..., 2], height)
    for index in range(len(echo)):
        ray = np.exp(-(((angle[index] - rng.uniform(-0.7, 0.7)) / 0.05) ** 2))
        echo[index] *= 1 - rng.uniform(0, 0.8) * ray * (depth[index] > rng.uniform(20, 50))
    speckle = np.hypot(*(_texture(rng, grid, (0, 0.35, 0.6)) for _ in range(2)))
    voxels = 140 * echo * np.sqrt(speckle) * np.exp(-depth / 200) * ((np.abs(angle) < 1.1) & (depth > 12))
    return Image(np.rint(voxels.clip(0, 255)).astype(np.float32), grid), Image(gland < 1, grid)
