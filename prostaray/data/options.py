"""What the user can say about how to read files, on the command line or in a table's cells."""

import math
import re
from dataclasses import dataclass, fields, replace

from prostaray.data.cases import Case, Labels
from prostaray.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    spacing_mm: tuple[float, ...] | None = None
    series: str | None = None
    structure: str | None = None
    labels: Labels | None = None
    channel: int | None = None

    def applied_to(self, case: Case) -> Case:
        """The case, with these options wherever it says nothing itself."""
        unset = (field.name for field in fields(self) if getattr(case, field.name) is None)
        return replace(case, **{name: getattr(self, name) for name in unset})


def parse_spacing(text: str) -> tuple[float, ...]:
    try:
        spacing_mm = tuple(float(part) for part in re.split(r"\s*[,;x×\\]\s*|\s+", text.lower().strip("[]() ")))
    except ValueError:
        spacing_mm = ()
    if not 1 <= len(spacing_mm) <= 3 or not all(0 < value < math.inf for value in spacing_mm):
        raise InputError(
            f"'{text}' is not a spacing. Give one to three positive millimetres, as in 0.2 or 0.2,0.2,1.5."
        )
    return spacing_mm


def parse_labels(text: str) -> Labels:
    if text.strip().lower() == "all":
        return "all"
    parts = re.split(r"[\s,;+]+", text.strip())
    if not all(part.isdecimal() for part in parts):
        raise InputError(f"'{text}' is not a list of labels. Give whole numbers, as in 1,2, or `all`.")
    return tuple(map(int, parts))
