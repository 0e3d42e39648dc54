"""Choose among the named structures of an RTSTRUCT, a SEG, a .seg.nrrd or a data set's label list."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from prostaray.errors import InputError

Key = TypeVar("Key")

GLAND = "Prostate"
MAIN = "gland"  # the main structure in options and tables, whatever files call it
GLAND_WORDS = {"prostate", "prostata", "próstata", "prostaat", "prostat", "prost", "wg", "gland", "wholegland"}
# Words that say who drew a structure and on what, but not what it is.
QUALIFIERS = {
    *("whole", "total", "organ", "mr", "mri", "mrt", "t", "w", "us", "trus", "ct", "ax", "axial", "tra", "o", "oar"),
    *("manual", "auto", "ai", "ref", "reference", "gt", "final", "reader", "v", "copy"),
}
# What programs call a structure that the user has not named.
PLACEHOLDERS = {"segment", "segmentation", "seg", "label", "mask", "roi", "structure", "contour", "foreground"}
KINDS = ("ORGAN", "GTV", "CTV", "PTV", "AVOIDANCE")  # in a planning system
SHORT_NAMES = {"peripheral_zone": "pz", "transition_zone": "tz", "transitional_zone": "tz", "hbv": "high_b"}
COLOURS = {"prostate": (255, 170, 0), "pz": (86, 180, 233), "tz": (0, 158, 115), "lesion": (213, 60, 40)}
OTHER_COLOURS = ((255, 170, 0), (204, 121, 167), (240, 228, 66), (0, 114, 178), (150, 90, 220), (140, 200, 90))
ZONE = re.compile(
    r"(prostate )?(pz|tz|cz|cg|afm?s|(peripheral|transition(al)?|central)( zone| gland)?|anterior fibromuscular stroma)"
)


@dataclass(frozen=True)
class Style:
    """How a structure is presented in a file. What is None follows from its name."""

    name: str
    colour: tuple[int, int, int] | None = None
    kind: str | None = None  # one of KINDS
    anatomy: str | None = None  # what it is, where its name is the clinic's own. Empty for what is no anatomy

    def colour_at(self, index: int) -> tuple[int, int, int]:
        """Its colour, at this place among those written."""
        return self.colour or colour_of(self.name, index)


def choose_structures(names: Mapping[Key, str], wanted: str | None, source: object) -> list[Key]:
    """Those that `wanted` names, in any letter case. Without it, the one whose name says that it is the gland."""
    folded = {key: name.strip().casefold() for key, name in names.items()}
    if wanted is None:
        chosen = [key for key, name in folded.items() if name == GLAND.lower()]
        chosen = chosen or [
            key for key, name in names.items() if is_gland(name) or (len(names) == 1 and is_unnamed(name))
        ]
        if len(chosen) != 1:
            raise InputError(
                f"{source} has these structures: {_listed(names)}. Name the gland with --structure or a `structure` "
                "column; several names, separated by commas, are merged."
            )
        return chosen
    parts = [wanted] if wanted.strip().casefold() in folded.values() else wanted.split(",")
    chosen = []
    for part in parts:
        matches = [key for key, name in folded.items() if name == part.strip().casefold()]
        if len(matches) != 1:
            raise InputError(
                f"{source} has {len(matches) or 'no'} structures named '{part.strip()}'; it has: {_listed(names)}. "
                "Give --structure, or the `structure` column, a name that occurs once."
            )
        chosen += matches
    return chosen


def choose_numbered(
    names: Mapping[Key, str], numbers: Mapping[Key, int], wanted: Collection[int], source: object
) -> list[Key]:
    """The structures that have the `wanted` numbers. Each number must stand for exactly one."""
    for number in wanted:
        if len(alike := {key: names[key] for key in names if numbers[key] == number}) != 1:
            raise InputError(
                f"{source} has {len(alike) or 'no'} structures with the label {number}; it has: "
                f"{_listed(alike or names)}. Choose by name, with --structure instead of --labels."
            )
    return [key for key in names if numbers[key] in wanted]


def is_gland(name: str) -> bool:
    """True for Prostate and Prostate_MR, and false for PTV_Prostate, Prostate+SV and Prostate PZ."""
    words = _words(name)
    return bool(words & GLAND_WORDS) and words <= GLAND_WORDS | QUALIFIERS | PLACEHOLDERS and "+" not in name


def is_unnamed(name: str) -> bool:
    """True for a name such as Segment_1, which says nothing of the anatomy."""
    return _words(name) <= PLACEHOLDERS


def is_zone(name: str) -> bool:
    """Whether it is named as a zone of the prostate."""
    return bool(ZONE.fullmatch(re.sub(r"[_-]", " ", name.lower())))


def structure_key(name: str) -> str:
    """A structure's or channel's name as options, columns and file names have it: `Peripheral zone` is `pz`."""
    key = re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
    return SHORT_NAMES.get(key.removeprefix("prostate_"), key)


def without_lesion_number(key: str) -> str:
    """Programs give each lesion a numbered segment of its own, and together they are one structure."""
    return re.sub(r"^(lesion|tumou?r|gtv)_?\d+$", r"\1", key)


def are_all_zones(names: Sequence[str]) -> bool:
    """Whether these are the peripheral zone and the inner gland, and so make up the whole of it."""
    spaced = [re.sub(r"[_-]", " ", name.lower()).removeprefix("prostate ") for name in names]
    initials = {name[:1] for name in spaced}
    return all(map(ZONE.fullmatch, spaced)) and "p" in initials and bool(initials & {"t", "c"})


def colour_of(name: str, index: int) -> tuple[int, int, int]:
    """Red, green and blue from 0 to 255: a usual structure's own, or else by its place among those written."""
    return COLOURS.get(structure_key(name), OTHER_COLOURS[index % len(OTHER_COLOURS)])


def merged_name(names: Sequence[str]) -> str:
    """What to call the union of these structures in a model's outputs."""
    if are_all_zones(names) or all(is_gland(name) or is_unnamed(name) for name in names):
        return GLAND
    return "+".join(name.strip() for name in names)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _listed(names: Mapping[Key, str]) -> str:
    return ", ".join(f"'{name}'" for name in names.values()) or "none"
