"""Further channels on a common scale. Zero marks what lies outside a channel's field."""

import numpy as np

LOWEST = 0.02  # inside the field


def is_quantitative(name: str) -> bool:
    """Whether its values mean the same in every scan, as a diffusion coefficient's do."""
    return "adc" in name.lower()


def scaled_channel(name: str, values: np.ndarray) -> np.ndarray:
    """ADC in 10⁻³ mm²/s, whatever unit it came in, and anything else with a mean of one. NaN becomes zero."""
    inside = values[::2, ::2, ::2][np.isfinite(values[::2, ::2, ::2])]
    if not (inside > inside.min(initial=np.inf)).any():
        return np.where(np.isfinite(values), np.float32(LOWEST), np.float32(0))
    if is_quantitative(name) and np.percentile(inside, 25) >= 0:
        # The usual units are a thousand apart, and tissue is near one in ours.
        low, unit = 0.0, 1000 ** np.round(np.log10(np.median(inside[inside > 0])) / 3)
    else:
        low = np.percentile(inside, 0.1)
        unit = max(inside.mean() - low, 1e-30)
    return np.nan_to_num(np.clip((values - low) / unit, LOWEST, 1e3), nan=0).astype(np.float32)
