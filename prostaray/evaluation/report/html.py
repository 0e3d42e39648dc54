"""Fills the templates. Everything is escaped, so a user's text stays text."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from prostaray import __version__

LABELS = {
    "dsc": "DSC",
    "abd_mm": "ABD (mm)",
    "hd95_mm": "HD95 (mm)",
    "hd_mm": "HD (mm)",
    "rvd": "RVD (%)",
    "abs_rvd": "|RVD| (%)",
}
DIGITS = {"dsc": 3, "rvd": 1, "abs_rvd": 1, "ml": 1}


def number(value: float | None, metric: str = "", signed: bool = False) -> str:
    """Formats a value with its metric's digits, or a dash if there is none."""
    if value is None or value != value:
        return "–"
    digits = 3 if metric.startswith("surface_dice") else DIGITS.get(metric, 2)
    return f"{value:{'+' if signed else ''}z.{digits}f}".replace("-", "−")


def label(metric: str) -> str:
    """A metric's heading."""
    return LABELS.get(metric) or f"Surface Dice, {metric.removeprefix('surface_dice_').removesuffix('mm')} mm"


def p_value(p: float | None) -> str:
    """Formats a p value."""
    return "–" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def render(template: str, **values: Any) -> str:
    """Fills a template and returns the page."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, p_value=p_value, base64=_base64)
    environment.globals.update(labels=LABELS, label=label, version=__version__)
    script = (files(__package__) / "templates" / "tables.js").read_text(encoding="utf-8")
    script_hash = _base64(hashlib.sha256(script.encode()).digest())
    return environment.get_template(template).render(script=script, script_hash=script_hash, **values)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
