"""MONAI's standard residual 3D U-Net, on folds 0 and 1, for the CPU time that a fold of `mr_ablation` takes."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from monai.inferers import sliding_window_inference
from monai.losses import DiceLoss
from monai.networks.nets import UNet

from benchmarks.common import arguments
from prostaray.data.cohorts.checks import inspect_case
from prostaray.data.cohorts.datasets import read_cases
from prostaray.geometry.components import heaviest_component
from prostaray.geometry.image import Image
from prostaray.geometry.metrics import dice, surface_distances
from prostaray.geometry.sampling import CPU, Volume
from prostaray.models.hardware import keep_freed_memory
from prostaray.models.methods import METHODS

SECONDS = 51
SPACING_MM, PATCH, BATCH = np.array([3.0, 1.25, 1.25]), np.array([16, 80, 80]), 2


def _resampled(image: Image) -> torch.Tensor:
    return Volume(image.voxels, image.grid.spacing_mm, np.zeros(3)).resampled(SPACING_MM).tensor(CPU)


def _standardised(image: Image) -> torch.Tensor:
    values = _resampled(image)
    values = values.clamp(max=float(np.percentile(values, 99.5)))
    return (values - values.mean()) / values.std()


def trained(pairs: Sequence[tuple[Image, Image]], seconds: float) -> Callable[[Image], np.ndarray]:
    torch.manual_seed(0)
    cases = [F.pad(torch.stack([_standardised(image), _resampled(mask)]), (0, 0, 0, 0, 1, 1)) for image, mask in pairs]
    glands, rng = [np.argwhere(case[1].numpy() > 0.5) for case in cases], np.random.default_rng(0)
    strides = ((1, 2, 2), 2, 2, 2)
    # In float32: with bfloat16 on a CPU, torch gives this network wrong gradients.
    network = UNet(3, 1, 1, (16, 32, 64, 128, 256), strides, num_res_units=2, norm="batch")
    optimiser, loss = torch.optim.AdamW(network.parameters(), fused=True), DiceLoss(sigmoid=True, batch=True)

    def patch(index: int) -> torch.Tensor:
        shape = np.array(cases[index].shape[1:])
        centre = rng.choice(glands[index]) if rng.random() < 0.67 else rng.integers(shape)
        z, y, x = np.clip(centre - PATCH // 2, 0, shape - PATCH)
        part = cases[index][:, z : z + PATCH[0], y : y + PATCH[1], x : x + PATCH[2]].clone()
        part[0] = part[0] * np.exp(rng.normal(0, 0.2)) + rng.normal(0, 0.2)
        return part.flip(3) if rng.integers(2) else part

    started = time.process_time()
    while (done := (time.process_time() - started) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = 2e-3 * min(done / 0.05 + 0.02, 1, (1 - done) / 0.7)
        images, masks = torch.stack([patch(index) for index in rng.integers(len(cases), size=BATCH)]).chunk(2, 1)
        logits = network(images)
        optimiser.zero_grad()
        loss(logits, masks).backward()
        optimiser.step()

    @torch.no_grad()
    def segment(image: Image) -> np.ndarray:
        logits = sliding_window_inference(
            _standardised(image)[None, None], PATCH.tolist(), 4, network.eval(), 0.5, "gaussian"
        )
        return heaviest_component(F.interpolate(logits, image.grid.shape, mode="trilinear")[0, 0].numpy() > 0)

    return segment


if __name__ == "__main__":
    torch.set_num_threads(1)
    keep_freed_memory()
    found = [
        (case.fold, inspect_case(case, METHODS["mr"])) for case in read_cases(str(arguments(__doc__, "table").table))
    ]
    masks = []
    for held in (0, 1):
        model = trained([(one.image, one.mask) for fold, one in found if fold != held], SECONDS)
        masks += [(model(one.image), one.mask) for fold, one in found if fold == held]
    overlaps = [dice(mask, reference.voxels) for mask, reference in masks]
    distances = [
        surface_distances(reference.voxels, mask, reference.grid.spacing_mm).abd_mm for mask, reference in masks
    ]
    print(f"DSC {np.mean(overlaps):.3f}, lowest {min(overlaps):.2f}, ABD {np.mean(distances):.2f} mm")
