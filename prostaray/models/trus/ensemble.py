"""The networks' joint prediction for the slices of a sweep, before any threshold that is tuned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from prostaray.geometry.components import heaviest_component, mean_pairwise_dice
from prostaray.geometry.image import Image
from prostaray.geometry.regions import sections
from prostaray.models.trus.cnn import probabilities
from prostaray.models.trus.settings import Network
from prostaray.models.trus.slices import joined, window, working_pixels


@dataclass(frozen=True, eq=False)
class Prediction:
    """What the networks make of one slice."""

    probability: np.ndarray  # the networks' mean, in working pixels
    agreement: float
    shape: tuple[int, ...]  # of the slice as it came
    spacing_mm: np.ndarray
    section: str = ""  # from the prediction itself; empty if the slice's place in a sweep is unknown
    structures: Sequence[np.ndarray] = ()  # each further structure's mean probability


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The folds' networks, run together."""

    networks: Sequence[nn.Module]
    settings: Network
    grey_percentiles: tuple[float, float]
    device: torch.device

    def predict(self, images: Sequence[Image], is_sweep: bool) -> list[list[Prediction]]:
        """By image and slice. Images are upright; with `is_sweep` they are one sweep's parts, from the base."""
        groups = [joined(images)] if is_sweep else [[image] for image in images]
        slices = (
            one for group in groups for one in _with_sections([own for part in group for own in self._predict(part)])
        )
        return [list(islice(slices, len(image.voxels))) for image in images]

    @torch.inference_mode()
    def _predict(self, image: Image) -> list[Prediction]:
        assert self.settings.pixel_mm
        pixels, size = (
            working_pixels(image, self.settings.pixel_mm, self.grey_percentiles).to(self.device),
            self.settings.window,
        )
        shape = np.array(pixels.shape[1:])
        centre = shape / 2
        if shape.max() > size:
            # The networks trained on windows, and draw best in one. The whole image only says where to put it.
            whole = sum(probabilities(network, pixels)[:, 0] for network in self.networks[:2]).cpu().numpy()  # type: ignore[union-attr]
            if whole.max() > 0:
                centre = np.argwhere(heaviest_component(whole > whole.max() / 2, whole**2))[:, 1:].mean(0) + 0.5
        maps = self._in_window(pixels, centre, size)
        if shape.max() > size and _reaches_edge(maps[:, :, 0].mean(0) > 0.5, centre, size):
            maps = self._in_window(pixels, centre, 2 * size)
        maps, others = maps[:, :, 0], maps[:, :, 1:].mean(0)
        maps *= _in_main_body(maps.mean(0))
        return [
            Prediction(
                one.mean(0),
                mean_pairwise_dice(list(one > 0.5)),
                image.grid.shape[1:],
                image.grid.spacing_mm[1:],
                structures=list(own),
            )
            for one, own in zip(maps.swapaxes(0, 1), others, strict=True)
        ]

    def _in_window(self, pixels: torch.Tensor, centre: np.ndarray, size: int) -> np.ndarray:
        """(network, slice, output, row, column) over the whole image, zero outside the window."""
        seen, corner = window(pixels, centre, size)
        maps = torch.stack([probabilities(network, seen) for network in self.networks])
        after = np.array(pixels.shape[1:]) - corner - size
        return nn.functional.pad(maps, (corner[1], after[1], corner[0], after[0])).cpu().numpy()


def _reaches_edge(masks: np.ndarray, centre: np.ndarray, size: int) -> bool:
    return bool(masks.any()) and bool(
        np.abs(np.argwhere(heaviest_component(masks))[:, 1:] + 0.5 - centre).max() > size / 2 - 2
    )


def _in_main_body(probability: np.ndarray) -> np.ndarray:
    """A sweep holds one gland. Parts with one slice between them are still one, in case that slice was missed."""
    above = probability > 0.5
    if len(above) == 1 or not above.any():
        return np.ones_like(above)
    bridged = above.copy()
    bridged[1:-1] |= above[:-2] & above[2:]
    body = heaviest_component(bridged)
    # A stray part goes with its rim, which a lower threshold would bring back.
    strays = ndimage.binary_dilation(above & ~body, np.ones((1, 7, 7), bool))
    return (body | ~strays) & ndimage.binary_dilation(body.any((1, 2)))[:, None, None]


def _with_sections(slices: list[Prediction]) -> list[Prediction]:
    if len(slices) == 1:
        return slices
    names = sections(np.array([one.probability.max() > 0.5 for one in slices]))
    return [replace(one, section=name) for one, name in zip(slices, names, strict=True)]
