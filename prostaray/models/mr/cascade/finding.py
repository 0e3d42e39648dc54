"""Move the gland network's box from the locator's guess onto the gland."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from prostaray.geometry.components import heaviest_component
from prostaray.geometry.sampling import Volume
from prostaray.models.mr.cascade.box import Box
from prostaray.models.mr.cascade.gland import GlandStage
from prostaray.models.mr.extent import Extent
from prostaray.models.mr.signs import softness
from prostaray.models.mr.specification import MrSpecification

PRESENCE_FLOOR = 0.15  # so that a crisp gland can win where the locator has hardly seen it


@dataclass(frozen=True, eq=False)
class Found:
    """The gland network's mask where its box has settled, and the locator's that it started from."""

    part: Volume
    rough: Volume
    score: float


def main_part(probability: Volume, level: float) -> Volume | None:
    """The connected part above the level that the probability is surest of."""
    values = np.asarray(probability.values)
    part = heaviest_component(values > level, values**2)
    return replace(probability, values=part) if part.any() else None


def mean_inside(part: Volume, values: Volume) -> float:
    """Of values on another grid."""
    inside = part.origin_mm + np.argwhere(np.asarray(part.values))[::7] * part.spacing_mm
    return float(values.at(inside, zero_outside=True).mean())


def overlap(part: Volume, other: Volume) -> float:
    """The DSC of two masks on different grids."""
    own, others = (float(mask.values.sum()) * mask.spacing_mm.prod() for mask in (part, other))
    return float(2 * own * mean_inside(part, other) / (own + others))


def box_around(gland: Extent, stage: GlandStage) -> Box:
    """The stage's box, which is never so small that it could not grow."""
    least_mm = stage.specification.box.min_radius_mm
    return stage.box_around(Extent(gland.centre_mm, np.maximum(gland.radii_mm, least_mm)))


def find_gland(predict: Callable[[Box], np.ndarray], located: Volume, stage: GlandStage) -> Found | None:
    """Tries starts until one is convincing, and otherwise takes the best. `predict` gives each view's probabilities.

    A box can settle around gland and bladder together, inside a large gland, or on another organ.
    """
    search, best = stage.specification.box, None
    for rough, start in _starts(located, stage.specification):
        if settled := _settled(predict, start, stage):
            part, views = settled
            if search.good_score is None:
                score, good = overlap(part, rough), search.good_overlap
            else:
                score, good = np.log(mean_inside(part, located) + PRESENCE_FLOOR) - softness(views), search.good_score
            best = best if best and best.score >= score else Found(part, rough, score)
            if best.score >= good:
                break
    return best


def _starts(located: Volume, specification: MrSpecification) -> Iterator[tuple[Volume, Extent]]:
    """The locator's surest part at each scale, and then its next ones as they are."""
    values = np.asarray(located.values)
    parts, _ = ndimage.label(values > specification.locator.level * values.max())
    order = np.argsort(-np.bincount(parts.ravel(), values.ravel() ** 2)[1:], kind="stable") + 1
    for rank, label in enumerate(order[: specification.box.start_parts]):
        gland = Extent.of(rough := replace(located, values=parts == label))
        for scale in (1,) if rank else specification.box.start_scales:
            yield rough, Extent(gland.centre_mm, gland.radii_mm * scale)


def _settled(
    predict: Callable[[Box], np.ndarray], start: Extent, stage: GlandStage
) -> tuple[Volume, np.ndarray] | None:
    search, box = stage.specification.box, box_around(start, stage)
    for _ in range(search.max_moves):
        views = predict(box)
        if (part := main_part(box.holding(views.mean(0)), 0.5)) is None:
            return None
        before, box = box, box_around(Extent.of(part), stage)
        shifts_mm = np.abs([box.centre_mm - before.centre_mm, box.half_mm - before.half_mm])
        if (shifts_mm < search.settled * box.half_mm / stage.growth).all():
            break
    assert part
    return part, views
