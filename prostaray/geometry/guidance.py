"""What a model saw in a scan, in the form that guides a correction."""

from dataclasses import dataclass

import numpy as np

from prostaray.geometry.metrics import bounding_box

MOST_LOG_ODDS, STEPS_A_UNIT, USUAL_CERTAINTY = 8, 8, 64


@dataclass(frozen=True, eq=False)
class Guidance:
    """Two maps on the scan's grid, a byte a voxel and zero far from the gland: small enough to keep."""

    odds: np.ndarray  # the gland's log-odds, in STEPS_A_UNIT from -MOST_LOG_ODDS
    certainty: np.ndarray  # USUAL_CERTAINTY is the median along the outline

    @staticmethod
    def of(probability: np.ndarray, certainty: np.ndarray) -> "Guidance":
        """From a model's two maps."""
        odds, relative = np.zeros((2, *probability.shape), np.uint8)
        least = 1 / (1 + np.exp(MOST_LOG_ODDS, dtype=np.float32))
        if (is_near := probability > least).any():
            box = bounding_box(is_near)
            near, sure = probability[box].clip(least, 1 - least), certainty[box]
            odds[box] = np.rint((np.log(near / (1 - near)) + MOST_LOG_ODDS) * STEPS_A_UNIT)
            on_outline = sure[(np.abs(near - 0.5) < 0.45) & (sure > 0)]
            if on_outline.size:
                relative[box] = np.rint(sure * (USUAL_CERTAINTY / np.median(on_outline))).clip(0, 255)
        return Guidance(odds, relative)

    @property
    def uncertainty(self) -> float | None:
        """The share of the gland that the model expects to have wrong. None if it sees no gland."""
        counts = np.bincount(self.odds[self.odds > 0], minlength=1)
        probability = 1 / (1 + np.exp(-log_odds(np.arange(len(counts)))))
        return (
            float(counts @ np.minimum(probability, 1 - probability) / (counts @ probability)) if counts.any() else None
        )


def log_odds(codes: np.ndarray) -> np.ndarray:
    """Decodes values of `Guidance.odds`."""
    return codes.astype(np.float32) / STEPS_A_UNIT - MOST_LOG_ODDS
