"""The structures that the user wants written: from the options, or from a template."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from prostaray.data.options import split_words
from prostaray.data.structures import KINDS, MAIN, structure_key
from prostaray.errors import InputError
from prostaray.geometry.margins import Margin
from prostaray.runs.config import read_tree
from prostaray.storage.location import Location

MOST_MARGIN_MM, MOST_LETTERS, MOST_STRUCTURES = 50, 64, 64
DIRECTIONS = [field.name for field in fields(Margin)]
SPELLINGS = {"color": "colour", "margin": "margin_mm"}
MarginOption = float | str | Mapping[str, float] | None


@dataclass(frozen=True)
class Wish:
    """One structure to write. What is None stays as the mask has it."""

    sources: tuple[str, ...] = (MAIN,)  # structures of the mask, or earlier wishes, to be joined
    name: str | None = None
    colour: tuple[int, int, int] | None = None
    kind: str | None = None
    margin: Margin = Margin()

    @staticmethod
    def of(
        sources: Any = None, name: Any = None, colour: Any = None, kind: Any = None, margin_mm: Any = None
    ) -> "Wish":
        """Parses the options, or a template's entry."""
        return Wish(
            tuple(split_words(sources or MAIN)),
            None if name is None else _name(str(name)),
            None if colour is None else _colour(colour),
            None if kind is None else _kind(str(kind)),
            Margin() if margin_mm is None else _margin(margin_mm),
        )


def read_template(file: Location) -> list[Wish]:
    """A list of entries with a name, and any of from, type, colour and margin_mm."""
    tree = read_tree(file, "template")
    entries = (
        next(iter(tree.values()))
        if isinstance(tree, dict) and [*map(str, tree)] in (["structures"], ["Structures"])
        else tree
    )
    if not (
        isinstance(entries, list)
        and 0 < len(entries) <= MOST_STRUCTURES
        and all(isinstance(one, dict) for one in entries)
    ):
        raise InputError(f"{file} must list 1 to {MOST_STRUCTURES} structures, each starting as in `- name: PTV`.")
    wishes = []
    for number, entry in enumerate(entries, 1):
        values = {SPELLINGS.get(key := structure_key(str(typed)), key): value for typed, value in entry.items()}
        try:
            if unknown := sorted(values.keys() - {"name", "from", "type", "colour", "margin_mm"}):
                raise InputError(f"`{unknown[0]}` is not one of name, from, type, colour and margin_mm.")
            if empty := [key for key, value in ({"name": None} | values).items() if value is None]:
                raise InputError(f"`{empty[0]}` is missing or empty. Put a value that starts with # in quotes.")
            wishes.append(Wish.of(*(values.get(key) for key in ("from", "name", "colour", "type", "margin_mm"))))
        except InputError as error:
            raise InputError(f"{file}, structure {number}: {error}") from None
    return wishes


def _name(text: str) -> str:
    if not (structure_key(text) and len(text) <= MOST_LETTERS and text.isprintable() and "\\" not in text):
        raise InputError(f"{text!r} cannot be a structure's name. Use 1 to {MOST_LETTERS} letters, and no backslash.")
    return text.strip()


def _kind(text: str) -> str:
    if text.strip().upper() not in KINDS:
        raise InputError(f"'{text}' is not a structure's type. Give one of {', '.join(KINDS).lower()}.")
    return text.strip().upper()


def _colour(given: str | Sequence[int]) -> tuple[int, int, int]:
    text = ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given).strip("[]() ")
    is_hex = re.fullmatch(r"#[0-9a-fA-F]{6}", text)
    parts = [str(value) for value in bytes.fromhex(text[1:])] if is_hex else re.split(r"[\s,;\\]+", text)
    if len(parts) != 3 or not all(part.isdecimal() and int(part) <= 255 for part in parts):
        raise InputError(f"'{text}' is not a colour. Give red, green and blue from 0 to 255, as in 255,0,0.")
    red, green, blue = map(int, parts)
    return red, green, blue


def _margin(given: Any) -> Margin:
    """MM for every direction, and DIRECTION=MM for those that differ. One that neither gives is 0."""
    if isinstance(given, Mapping):
        given = [f"{key}={value}" for key, value in given.items()]
    text = ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    by_direction: dict[str, float] = {}
    for word in re.split("[,;]", text.lower()):
        found = re.fullmatch(r"\s*(?:([a-z]+)\s*[=:]\s*)?(\d+\.?\d*|\.\d+)\s*(?:mm)?\s*", word)
        direction = (found[1] or "all") if found else ""
        is_misplaced = direction in by_direction or (by_direction and found and not found[1])  # as in 7,5 for 7.5
        if not found or direction not in ("all", *DIRECTIONS) or is_misplaced or float(found[2]) > MOST_MARGIN_MM:
            raise InputError(
                f"'{text}' is not a margin. Give 0 to {MOST_MARGIN_MM} mm with a decimal point, and then any direction "
                f"that differs, as in 7,posterior=4.5. The directions are {', '.join(DIRECTIONS)}."
            )
        by_direction[direction] = float(found[2])
    return Margin(*(by_direction.get(direction, by_direction.get("all", 0)) for direction in DIRECTIONS))
