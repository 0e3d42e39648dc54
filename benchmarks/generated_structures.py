"""Write an nnU-Net folder of real scans with a generated second channel, which alone shows two further structures.

`lesion` is two dark spots in the gland. `vesicles` are two bright lobes above and behind it.
"""

import json
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from benchmarks.common import arguments

TRAINING_CASES, TEST_CASES = 30, 10
LEVELS = np.array([1200, 1200, 700, 1800])  # by label, as an ADC map has them
NOISE = 150


def labels_around(gland: np.ndarray, spacing_mm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The gland as 1, with its spots as 2 and the lobes as 3."""
    points = np.moveaxis(np.indices(gland.shape, np.float32), 0, -1) * spacing_mm
    inside, labels = points[gland], gland.astype(np.uint8)
    centre, deep = inside.mean(0), points[ndimage.distance_transform_edt(gland, spacing_mm) > 5]
    for side in (-1, 1):
        spot = rng.choice(deep[side * (deep[:, 2] - centre[2]) > 4])
        labels[gland & (np.linalg.norm(points - spot, axis=-1) < rng.uniform(4, 7))] = 2
        lobe = np.array([inside[:, 0].max(), inside[:, 1].max() - 3, centre[2] + side * 15]) + rng.normal(0, 2, 3)
        labels[~gland & (np.linalg.norm((points - lobe) / [11, 7, 12], axis=-1) < 1)] = 3
    return labels


def main(source: Path, out: Path) -> None:
    """Writes the folder."""
    rng = np.random.default_rng(0)
    for index in range(TRAINING_CASES + TEST_CASES):
        name, part = f"Case{index:02d}", "Ts" if index % 4 == 3 else "Tr"
        scan, gland = (
            sitk.DICOMOrient(sitk.ReadImage(source / f"{name}{ending}.nii.gz"), "LPS")
            for ending in ("", "_segmentation")
        )
        labels = labels_around(sitk.GetArrayFromImage(gland) > 0, np.array(scan.GetSpacing()[::-1]), rng)
        channel = (LEVELS[labels] + rng.normal(0, NOISE, labels.shape)).astype(np.int16)
        files = {f"images{part}/{name}_0000": sitk.GetArrayFromImage(scan), f"images{part}/{name}_0001": channel}
        for file, voxels in (files | {f"labels{part}/{name}": labels}).items():
            (image := sitk.GetImageFromArray(voxels)).CopyInformation(scan)
            (out / file).parent.mkdir(parents=True, exist_ok=True)
            sitk.WriteImage(image, out / f"{file}.nii.gz")
    named = {"background": 0, "prostate": [1, 2], "lesion": 2, "vesicles": 3}
    description = {"channel_names": {"0": "T2", "1": "ADC"}, "labels": named, "file_ending": ".nii.gz"}
    (out / "dataset.json").write_text(json.dumps(description))


if __name__ == "__main__":
    given = arguments(__doc__, "promise12", "out")
    main(given.promise12, given.out)
