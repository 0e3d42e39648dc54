"""Choose among the named structures of an RTSTRUCT, a SEG, a .seg.nrrd or a data set's label list."""

from collections.abc import Mapping
from typing import TypeVar

from prostaray.errors import InputError

Key = TypeVar("Key")


def choose_structures(names: Mapping[Key, str], wanted: str | None, source: object) -> list[Key]:
    """Those that `wanted` names, in any letter case. Without it: the only one, or the one called Prostate."""
    folded = {key: name.strip().casefold() for key, name in names.items()}
    listed = ", ".join(f"'{name}'" for name in names.values()) or "none"
    if wanted is None:
        chosen = [key for key, name in folded.items() if name == "prostate" or len(names) == 1]
        if len(chosen) != 1:
            raise InputError(
                f"{source} has these structures: {listed}. Name the gland with --structure or a `structure` column; "
                "several names, separated by commas, are merged."
            )
        return chosen
    parts = [wanted] if wanted.strip().casefold() in folded.values() else wanted.split(",")
    chosen = []
    for part in parts:
        matches = [key for key, name in folded.items() if name == part.strip().casefold()]
        if len(matches) != 1:
            raise InputError(
                f"{source} has {len(matches) or 'no'} structures named '{part.strip()}'; it has: {listed}. "
                "Give --structure, or the `structure` column, a name that occurs once."
            )
        chosen += matches
    return chosen
