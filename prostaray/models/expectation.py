"""Expect a mask's DSC from its signs, by a predictor fitted to a run's held-out masks of clean and spoilt scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from prostaray.models.specification import Expectation

# It predicts the logarithm of the error. How far below LOWEST_DSC a mask lies would only bend the fit.
TOP, LOWEST_DSC, RIDGE = 1.03, 0.6, 30.0
GOOD_DSC, GOOD_FLAGGED, FEW_GOOD, FLAG_BELOW = 0.85, 0.06, 10, (0.8, 0.88)  # the last is the range of the threshold
LEAST_BLANK_LIMIT, PLAINNESS_MARGIN = 0.1, 0.3
REASONS = 2


@dataclass(frozen=True)
class Attempt:
    """One held-out mask."""

    case: str
    fold: int
    is_clean: bool
    dsc: float
    signs: Mapping[str, float]
    look: tuple[float, float] = (0, 0)  # how blank and how plain the scan is, where the method tells


def fitted(attempts: Sequence[Attempt]) -> Expectation:
    """No weight is negative, so that no kind of failure that the run has not seen can raise the expectation."""
    names = tuple(attempts[0].signs)
    signs = np.array([[one.signs[name] for name in names] for one in attempts])
    dsc = np.array([one.dsc for one in attempts])
    errors, centres, scales = np.log(TOP - dsc.clip(LOWEST_DSC)), signs.mean(0), signs.std(0) + 0.05
    rows = np.vstack([(signs - centres) / scales, np.sqrt(RIDGE * min(len(dsc) / 300, 1)) * np.eye(len(names))])
    weights = nnls(rows, np.r_[errors - errors.mean(), np.zeros(len(names))])[0] / scales
    good = (TOP - np.exp(errors.mean() + (signs - centres) @ weights))[dsc >= GOOD_DSC]
    least = np.clip(np.quantile(good, GOOD_FLAGGED), *FLAG_BELOW) if len(good) >= FEW_GOOD else FLAG_BELOW[0]
    blank, plainness = np.max([one.look for one in attempts if one.is_clean] or [(1, 99)], axis=0)
    return Expectation(
        signs=names,
        centres=tuple(centres.round(4).tolist()),
        weights=tuple(weights.round(4).tolist()),
        log_error=round(float(errors.mean()), 4),
        min_dsc=round(float(least), 4),
        max_blank=round(max(2 * float(blank), LEAST_BLANK_LIMIT), 4),
        max_plainness=round(float(plainness) + PLAINNESS_MARGIN, 4),
    )


def expected_dsc(own: Expectation, signs: Mapping[str, float]) -> float:
    """The DSC that masks with these signs had on average. It does not go far below LOWEST_DSC."""
    return float(np.clip(TOP - np.exp(own.log_error + _shares(own, signs).sum()), 0, 1))


def doubts(
    own: Expectation, signs: Mapping[str, float], words: Mapping[str, str], look: tuple[float, float] = (0, 0)
) -> list[str]:
    """The reasons for review, with the `words` of the signs that weigh most."""
    reasons, expected = [], expected_dsc(own, signs)
    if look[0] > own.max_blank or look[1] > own.max_plainness:
        reasons.append("it looks like another kind of scan than the model's own, such as an ADC map or a blurred one")
    if expected < own.min_dsc:
        shares = _shares(own, signs)
        why = [words[own.signs[index]] for index in np.argsort(-shares)[:REASONS] if shares[index] > 0]
        reasons.append(f"the expected DSC is only {expected:.2f}" + (f": {', and '.join(why)}" if why else ""))
    return reasons


def _shares(own: Expectation, signs: Mapping[str, float]) -> np.ndarray:
    return np.subtract([signs[name] for name in own.signs], own.centres) * own.weights
