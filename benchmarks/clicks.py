"""Simulated clicks on a run's cross-validated masks. Each case is guided by the one fold that never saw it.

Each click goes to the point of the reference's surface that is farthest from the mask's.
"""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from scipy.spatial import KDTree

import prostaray
from benchmarks.common import arguments, print_table, read_rows
from prostaray.data.formats.images.itk import from_itk
from prostaray.geometry.metrics import bounding_box, dice
from prostaray.jobs.loaded_model import LoadedModel, open_model

SHOWN = (0, 1, 3, 5, 10)
FITTED_ON = ("0", "1")  # the folds that the constants of geometry/clicks.py come from


def surface_mm(mask: sitk.Image) -> np.ndarray:
    """The middle of each face between a voxel inside and one outside."""
    raster = from_itk(mask)
    box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in bounding_box(raster.values[..., 0]))
    inside = raster.values[..., 0][box] > 0
    faces = [np.argwhere(np.diff(inside, axis=axis)) + np.eye(3)[axis] / 2 for axis in range(3)]
    return raster.grid.to_patient(np.concatenate(faces) + [side.start for side in box])


def worst_point(mask: sitk.Image, true_mm: np.ndarray) -> np.ndarray:
    return true_mm[KDTree(surface_mm(mask)).query(true_mm)[0].argmax()]


def clicked(
    scan: sitk.Image, mask: sitk.Image, reference: sitk.Image, model: LoadedModel, count: int, jitter_mm: float = 0
) -> list[sitk.Image]:
    """The mask after each click, from none."""
    true_mm, points, masks, rng = surface_mm(reference), [], [mask], np.random.default_rng(0)
    grid = from_itk(mask).grid
    for _ in range(count):
        point = worst_point(masks[-1], true_mm) + rng.normal(0, jitter_mm, 3)
        points.append(grid.to_patient(grid.to_index(point).clip(0, np.subtract(grid.shape, 1))))
        masks.append(prostaray.correct(scan, mask, points, model=model))
    return masks


if __name__ == "__main__":
    given = arguments(__doc__, "table", "run")
    ensemble, rows, scores = open_model(given.run), read_rows(given.table), {0: [], 1: []}
    folds = [LoadedModel(replace(ensemble, members=[weights])) for weights in ensemble.members]
    for row in rows:
        scan, reference = (sitk.ReadImage(given.table.parent / row[column]) for column in ("image", "mask"))
        mask = sitk.ReadImage(given.run / "predictions" / f"{row['case']}.nii.gz")
        for jitter_mm, own in scores.items():
            masks = clicked(scan, mask, reference, folds[int(row["fold"])], max(SHOWN), jitter_mm)
            own.append([dice(*(sitk.GetArrayFromImage(one) > 0 for one in (masks[n], reference))) for n in SHOWN])
    figures = {
        "Mean DSC": np.mean(scores[0], axis=0),
        "Lowest": np.min(scores[0], axis=0),
        "Mean of folds 2 to 4": np.array(scores[0])[[row["fold"] not in FITTED_ON for row in rows]].mean(0),
        "Mean with 1 mm of jitter": np.mean(scores[1], axis=0),
    }
    print_table(["Clicks", *SHOWN], ([name, *(f"{value:.4f}" for value in own)] for name, own in figures.items()))
