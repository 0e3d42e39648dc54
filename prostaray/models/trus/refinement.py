"""From a prediction to a mask: a threshold, and a shape model where the networks disagree."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from scipy import ndimage

from prostaray.geometry.components import heaviest_component
from prostaray.geometry.contours import fill, landmarks
from prostaray.geometry.metrics import bounding_box
from prostaray.geometry.sampling import resized
from prostaray.geometry.shape_model import ShapeModel
from prostaray.models.stage import Weights
from prostaray.models.trus.ensemble import Prediction
from prostaray.models.trus.settings import Thresholds
from prostaray.models.trus.specification import Certainty

ShapeModels = Mapping[str, ShapeModel]
ANY_SECTION = "any"
MIN_PIXELS, MIN_CONTOURS = 20, 3


def certainty_map(probability: np.ndarray, certainty: Certainty = Certainty()) -> np.ndarray:
    """Equation 4, |∇F| = |2 - 4p| |∇p|. That is zero on the contour itself, so its peak in a band is taken."""
    return ndimage.maximum_filter(
        np.abs(2 - 4 * probability) * np.hypot(*np.gradient(probability)), certainty.band_pixels
    )


def at_full_size(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resizes a map from working pixels to the slice's own."""
    return resized(torch.tensor(values)[None], shape)[0].numpy()


def one_region(mask: np.ndarray) -> np.ndarray:
    """The largest part, with its holes filled."""
    result = np.zeros_like(mask)
    if mask.any():
        box = bounding_box(mask)
        outside = ndimage.label(~np.pad(heaviest_component(mask[box]), 1))[0] == 1
        result[box] = ~outside[1:-1, 1:-1]
    return result


def contour_of(mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray | None:
    """The landmarks of a mask's main region, or None if that is too small."""
    region = one_region(mask)
    return landmarks(region, spacing_mm) if np.count_nonzero(region) >= MIN_PIXELS else None


def final_mask(
    prediction: Prediction, thresholds: Thresholds, shapes: ShapeModels, certainty: Certainty = Certainty()
) -> tuple[np.ndarray, bool]:
    """The slice's mask, and whether a shape model drew it."""
    mask = one_region(at_full_size(prediction.probability, prediction.shape) > thresholds.probability)
    if prediction.agreement >= thresholds.agreement or not shapes or np.count_nonzero(mask) < MIN_PIXELS:
        return mask, False
    contour = landmarks(mask, prediction.spacing_mm)
    working = (contour / prediction.spacing_mm + 0.5) * prediction.probability.shape / prediction.shape - 0.5
    sure = ndimage.map_coordinates(certainty_map(prediction.probability, certainty), working.T, order=1, mode="nearest")
    pixel_mm = prediction.spacing_mm[0] * prediction.shape[0] / prediction.probability.shape[0]
    weights = certainty.independent_share * (sure / certainty.of_unit_edge / pixel_mm) ** 2 + 1e-9
    candidates = [shapes[prediction.section]] if prediction.section in shapes else shapes.values()
    best = min((model.fit(contour, weights, thresholds.modes) for model in candidates), key=lambda fit: fit.cost)
    return fill(best.contour / prediction.spacing_mm, prediction.shape), True


def build_shape_models(contours: Iterable[tuple[str, np.ndarray]]) -> ShapeModels:
    """From (section, landmarks) pairs. Slices of unknown section make a model of their own."""
    by_section: dict[str, list[np.ndarray]] = {}
    for section, contour in contours:
        by_section.setdefault(section or ANY_SECTION, []).append(contour)
    return {name: ShapeModel.of(group) for name, group in sorted(by_section.items()) if len(group) >= MIN_CONTOURS}


def shapes_to_weights(shapes: ShapeModels) -> Weights:
    """The shape models as tensors, to be stored with the weights."""
    return {
        f"{name}.{part}": torch.tensor(value) for name, model in shapes.items() for part, value in vars(model).items()
    }


def shapes_from_weights(weights: Weights) -> ShapeModels:
    """The shape models, from their stored tensors."""
    names = sorted({key.partition(".")[0] for key in weights})
    return {
        name: ShapeModel(*(weights[f"{name}.{part}"].numpy() for part in ("mean", "modes", "variances")))
        for name in names
    }
