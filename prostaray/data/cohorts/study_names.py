"""Name a DICOM study after the user's folders, in the same way whichever folder above it is given."""

import re

from prostaray.data.names import relative_path, stem
from prostaray.storage.location import Location

MOST_LEVELS = 4
_DAY, _MONTH, _YEAR = r"(0[1-9]|[12]\d|3[01])", r"(0[1-9]|1[0-2])", r"(19|20)\d\d"
# Folders that many patients have: a date or year, a series as TCIA and scanners name it, or a word for what they hold.
DATED = re.compile(
    rf"({_YEAR}[-_.]?{_MONTH}[-_.]?{_DAY}(\d{{6}})?|{_DAY}[-_.]{_DAY}[-_.]{_YEAR})(\D.*)?|\d+\.0+-.*|20[0-3]\d"
)
COMMON = re.compile(
    r"(dicom|dcm|images?|scans?|series|study|exam|visit|mri?|mpmri|us|trus|baseline|follow.?up|pre|post|ax|axial|tra)"
    r"|(se|st|im)\d+|(\d+\W?|ax(ial)?\W?)?t2(?!\d).*",
    re.IGNORECASE,
)


def study_name(place: Location, given: Location, patient: str) -> str:
    """From the folder that is named as the patient is or, without one, from the nearest that tells studies apart.

    A folder that is given by itself, and has a name like `dicom`, keeps that.
    """
    chain = [place]
    while len(chain) < MOST_LEVELS and chain[-1].parent.name and not place.member:
        chain.append(chain[-1].parent)
    names = [stem(one.name) for one in chain]
    if place.member or (place == given and not DATED.fullmatch(names[0]) and not _is_dated(names[1:2])):
        return path_name(place, given)
    own = [level for level, name in enumerate(names) if name.casefold() == patient.casefold()]
    telling = [
        level for level, name in enumerate(names) if not (_is_dated([name]) or COMMON.fullmatch(name.replace("_", " ")))
    ]
    if not (own or telling):
        return path_name(place, given)
    return "_".join(names[(own or telling)[0] :: -1]).lstrip(".")


def path_name(place: Location, given: Location) -> str:
    """The whole path below the given folder."""
    name = "_".join(filter(None, [stem(relative_path(place, given)), stem(place.member)])) or stem(place.name)
    return name.replace("/", "_")


def _is_dated(names: list[str]) -> bool:
    return any(map(DATED.fullmatch, names))
