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
from prostaray.models.trus.slices import close_view, joined, window, working_pixels

# The second pass looks twice, each time around the contour so far: the window's size against the trained one, and
# the weight of its map.
CLOSE_LOOKS = ((1.09, 0.7), (0.93, 0.45))


@dataclass(frozen=True, eq=False)
class Prediction:
    """What the networks make of one slice."""

    probability: np.ndarray  # the networks' mean, in working pixels
    agreement: float
    shape: tuple[int, ...]  # of the slice as it came
    spacing_mm: np.ndarray
    section: str = ""  # from the prediction itself; empty if the slice's place in a sweep is unknown
    structures: Sequence[np.ndarray] = ()  # each further structure's mean probability
    steadiness: float = 1.0  # the DSC between the first pass's mask and the last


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
        pixels = working_pixels(image, self.settings.pixel_mm, self.grey_percentiles).to(self.device)
        shape, size = np.array(pixels.shape[1:]), self.settings.window
        centre = shape / 2
        if shape.max() > size:
            # The networks trained on windows, and draw best in one. The whole image only says where to put it.
            whole = probabilities(self.networks[:2], pixels)[:, :, 0].sum(0).cpu().numpy()
            if whole.max() > 0:
                centre = np.argwhere(heaviest_component(whole > whole.max() / 2, whole**2))[:, 1:].mean(0) + 0.5
        maps = self._in_window(pixels, centre, size)
        if shape.max() > size and _reaches_edge(maps[:, :, 0].mean(0) > 0.5, centre, size):
            maps = self._in_window(pixels, centre, 2 * size)
        first = maps[:, :, 0].mean(0) > 0.5
        for zoom, weight in CLOSE_LOOKS if self.settings.close_share else ():
            maps = self._with_close_look(pixels, maps, zoom, weight)
        if (share := self.settings.neighbour_share) and len(pixels) > 1:
            maps = ndimage.correlate1d(maps, [share, 1 - 2 * share, share], axis=1, mode="nearest")
        maps, others = maps[:, :, 0], maps[:, :, 1:].mean(0)
        maps *= _in_main_body(maps.mean(0))
        return [
            Prediction(
                one.mean(0),
                mean_pairwise_dice(list(one > 0.5)),
                image.grid.shape[1:],
                image.grid.spacing_mm[1:],
                structures=list(own),
                steadiness=mean_pairwise_dice([before, one.mean(0) > 0.5]),
            )
            for one, own, before in zip(maps.swapaxes(0, 1), others, first, strict=True)
        ]

    def _in_window(self, pixels: torch.Tensor, centre: np.ndarray, size: int) -> np.ndarray:
        """(network, slice, output, row, column) over the whole image, zero outside the window."""
        seen, corner = window(pixels, centre, size)
        maps, after = probabilities(self.networks, seen), np.array(pixels.shape[1:]) - corner - size
        return nn.functional.pad(maps, (corner[1], after[1], corner[0], after[0])).cpu().numpy()

    def _with_close_look(self, pixels: torch.Tensor, maps: np.ndarray, zoom: float, weight: float) -> np.ndarray:
        """Mixes in the networks' maps of a window that is centred on their contour, and scaled to it."""
        view, size = close_view(heaviest_component(maps[:, :, 0].mean(0) > 0.5)), self.settings.window
        if view is None:
            return maps
        view[1] *= zoom
        down, across = (
            torch.tensor(_tents(centre + side * ((np.arange(size) + 0.5) / size - 0.5), count), device=self.device)
            for centre, side, count in zip(*view, pixels.shape[1:], strict=True)
        )
        close = probabilities(self.networks, down @ pixels @ across.T)
        back_down, back_across = (
            torch.tensor(_tents(((np.arange(count) + 0.5 - centre) / side + 0.5) * size, size), device=self.device)
            for centre, side, count in zip(*view, pixels.shape[1:], strict=True)
        )
        seen = weight * torch.outer(back_down.sum(1), back_across.sum(1))
        return (1 - seen.cpu().numpy()) * maps + weight * (back_down @ close @ back_across.T).cpu().numpy()


def _tents(places: np.ndarray, count: int) -> np.ndarray:
    """The matrix that interpolates `count` pixels linearly at these distances from their edge, with zeros beyond."""
    return np.maximum(1 - np.abs(places[:, None] - 0.5 - np.arange(count)), 0).astype(np.float32)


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
