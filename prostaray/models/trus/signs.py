"""Numbers that tell how far a sweep's contours can be trusted. Higher is worse."""

from collections.abc import Sequence

import numpy as np

from prostaray.models.trus.ensemble import Prediction

WORDS = {
    "disagreement": "the folds disagree",
    "softness": "the networks are unsure of the outline",
    "wavering": "a second look gave another outline",
}


def signs_of(predictions: Sequence[Prediction]) -> dict[str, float]:
    """Each slice counts by the area that it may hold. There are none without a gland."""
    if not any(one.probability.max() > 0.5 for one in predictions):
        return {}
    areas = np.array([one.probability.sum() for one in predictions], float)
    shares = {
        "disagreement": np.average([1 - one.agreement for one in predictions], weights=areas),
        "softness": sum(np.minimum(one.probability, 1 - one.probability).sum() for one in predictions) / areas.sum(),
        "wavering": np.average([1 - one.steadiness for one in predictions], weights=areas),
    }
    return {name: float(np.log(share + 0.01)) for name, share in shares.items()}
