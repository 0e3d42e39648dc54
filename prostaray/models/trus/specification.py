"""The values that an ultrasound model's masks depend on beside its settings, and its review thresholds."""

from dataclasses import dataclass

from prostaray.models.settings import Settings
from prostaray.models.specification import Expectation, Specification


@dataclass(frozen=True)
class Certainty(Settings):
    """How the certainty map weighs a contour's points in the shape fit."""

    band_pixels: int = 5
    # Certainty falls as one over an edge's width, and has this peak at a logistic edge one pixel wide.
    of_unit_edge: float = 0.2
    # Neighbouring contour points err together, so a hundred of them carry the evidence of far fewer.
    independent_share: float = 0.2


@dataclass(frozen=True)
class Review(Settings):
    """Beyond these, a result needs review."""

    expectation: Expectation = Expectation()
    min_agreement: float = 0.9  # of a slice, and of a result where there is no expectation
    max_edge_share: float = 0.3
    plausible_windows: float = 1.2


@dataclass(frozen=True)
class TrusSpecification(Specification):
    """What a model of the ultrasound method takes and gives."""

    grey_percentiles: tuple[float, float] = (0.5, 99.5)  # these become 0 and 1
    certainty: Certainty = Certainty()
    review: Review = Review()
