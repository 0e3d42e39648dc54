"""What the user can say about how to read files, on the command line or in a table's cells."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypedDict, Unpack

from prostaray.data.cases import Case, Channels, Labels, Learn
from prostaray.data.structures import structure_key
from prostaray.errors import InputError


class Reading(TypedDict, total=False):
    """The keywords of every function that reads files. Each also takes the text of the command's option."""

    spacing_mm: float | Sequence[float] | str | None
    series: str | int | None
    structure: str | Sequence[str] | None
    labels: int | Sequence[int] | str | None
    channel: int | str | Sequence[int | str] | None
    learn: str | Sequence[str] | Mapping[str, int | Sequence[int]] | None


@dataclass(frozen=True)
class ReadOptions:
    """How to read a case's files, wherever the case says nothing itself."""

    spacing_mm: tuple[float, ...] | None = None
    series: str | None = None
    structure: str | None = None
    labels: Labels | None = None
    channel: int | None = None
    channels: Channels | None = None
    learn: Learn | None = None

    @staticmethod
    def of(**reading: Unpack[Reading]) -> "ReadOptions":
        """Parses the keywords."""
        parsers: dict[str, Any] = {"spacing_mm": parse_spacing, "labels": parse_labels, "learn": parse_learn}
        texts = {name: _as_text(value) for name, value in reading.items() if value is not None}
        channels = parse_channels(texts.pop("channel")) if "channel" in texts else {}
        return ReadOptions(**{name: parsers.get(name, str)(text) for name, text in texts.items()}, **channels)

    def applied_to(self, case: Case) -> Case:
        """The case, with these options wherever it says nothing itself."""
        unset = (field.name for field in fields(self) if getattr(case, field.name) is None)
        return replace(case, **{name: getattr(self, name) for name in unset})


def parse_spacing(text: str) -> tuple[float, ...]:
    """Reads X[,Y[,Z]] in millimetres."""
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
    """Reads a list of whole numbers, or `all`."""
    if text.strip().lower() == "all":
        return "all"
    parts = re.split(r"[\s,;+]+", text.strip())
    if not all(part.isdecimal() for part in parts):
        raise InputError(f"'{text}' is not a list of labels. Give whole numbers, as in 1,2, or `all`.")
    return tuple(map(int, parts))


def parse_channels(text: str) -> dict[str, Any]:
    """Reads the numbers or names of the first channel and the further ones, or `all`."""
    first, *others = split_words(text.lower()) or [""]
    if first == "all" and not others:
        return {"channels": "all"}
    if not (first.isdecimal() or first.startswith("t2")):
        raise InputError(f"'{text}' is not a list of channels. Give numbers from 0, as in 0,1, or t2,adc, or `all`.")
    further = tuple(("", int(word)) if word.isdecimal() else (structure_key(word), None) for word in others)
    return {"channel": int(first) if first.isdecimal() else None, "channels": further}


def parse_learn(text: str) -> Learn:
    """Reads NAME[=VALUE[+VALUE]] for each structure, or `all`."""
    if text.strip().lower() == "all":
        return "all"
    learn: dict[str, tuple[int, ...] | None] = {}
    for name, _, values in (word.partition("=") for word in split_words(text)):
        if structure_key(name) in ("", "gland", "all", *learn) or name.strip().isdecimal() or "all" in values.lower():
            raise InputError(f"'{text}' is not a list of further structures. Give names, as in pz,tz or pz=1,tz=2.")
        learn[structure_key(name)] = tuple(map(int, parse_labels(values))) if values else None
    return tuple(learn.items())


def split_words(listed: str | Sequence[str]) -> list[str]:
    """The distinct words of an option that may be repeated, or list several with commas."""
    return list(dict.fromkeys(word.strip() for word in _as_text(listed).split(",") if word.strip()))


def _as_text(value: Any) -> str:
    if isinstance(value, Mapping):
        value = [f"{name}={_as_text(own).replace(',', '+')}" for name, own in value.items()]
    return ",".join(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)
