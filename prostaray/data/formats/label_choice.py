"""Which of a file's labels make up the gland, and which are further structures."""

from contextlib import suppress

import numpy as np

from prostaray.data.cases import Case
from prostaray.data.formats.label_files import LabelFile
from prostaray.data.structures import (
    GLAND,
    are_all_zones,
    choose_numbered,
    choose_structures,
    is_gland,
    is_zone,
    merged_name,
    structure_key,
    without_lesion_number,
)
from prostaray.errors import InputError
from prostaray.geometry.image import Image

MAX_LABELS_LISTED = 8
IGNORE = "ignore"  # nnU-Net's label for voxels that nobody has labelled


def learned_values(case: Case) -> dict[str, tuple[int, ...]]:
    """The values that --learn gives for structures in the mask itself."""
    elsewhere = {name for name, file in case.structure_files if file != case.mask}
    learned = case.learn if isinstance(case.learn, tuple) else ()
    return {name: values for name, values in learned if values and name not in elsewhere}


def gland_of(labels: LabelFile, case: Case, is_prediction: bool) -> tuple[Image, tuple[str, ...]]:
    """The main structure, and the names of what it was merged from."""
    if labels.names:
        keys = _choose(labels, case, is_prediction)
        return labels.voxels(keys), tuple(labels.names[key] for key in keys)
    wanted, structures = _described(case) if case.label_names and not is_prediction else (case.labels, ())
    present, learned = labels.present, learned_values(case)
    if isinstance(wanted, tuple) and not (is_prediction and len(present) == 1):  # most predictions are 0 and 1
        return labels.voxels(wanted), structures
    if wanted is None and learned and not (is_prediction and len(present) == 1):
        zones, rest = [*filter(is_zone, learned)], {*present} - {*sum(learned.values(), ())}
        if are_all_zones(zones) and not rest:
            return labels.voxels([value for zone in zones for value in learned[zone]]), structures
        if not zones and len(rest) < 2:
            return labels.voxels([*rest]), structures
    if wanted is None and len(present) > 1:
        listed = ", ".join(map(str, present[:MAX_LABELS_LISTED]))
        if len(present) > MAX_LABELS_LISTED:
            raise InputError(
                f"The mask {labels.file} holds {len(present)} different values ({listed}, ...), as a scan or a JPEG "
                "does. Check that it is the mask and was saved without loss, or choose values with --labels."
            )
        raise InputError(
            f"The mask {labels.file} holds several labels: {listed}. Say which make up the gland with --labels "
            f"(such as --labels {present[0]}), or merge them with --labels all."
        )
    return labels.placed(np.asarray(labels.values) != 0), structures


def _choose(labels: LabelFile, case: Case, is_prediction: bool) -> list[int]:
    names, file = labels.names, labels.file
    zones = [key for key, name in names.items() if is_zone(name)]

    def by_default() -> list[int]:
        # Zones make up the gland if they are all that the file holds, or are to be learned.
        by_zones = not any(map(is_gland, names.values())) and (is_prediction or case.learn or len(zones) == len(names))
        return (
            zones if by_zones and are_all_zones([names[key] for key in zones]) else choose_structures(names, None, file)
        )

    def as_asked() -> list[int]:
        if case.structure:
            return choose_structures(names, case.structure, file)
        if isinstance(case.labels, tuple):
            return choose_numbered(names, labels.numbers, case.labels, file)
        return list(names) if case.labels else by_default()

    asked = gland = None
    if is_prediction:
        with suppress(InputError):
            gland = by_default()
        with suppress(InputError):
            asked = as_asked()
    if gland is None or (asked and case.structure):
        return as_asked()
    if len(names) == 1 or asked == gland or case.labels == "all" or case.learn:
        return gland
    if asked:
        raise InputError(f"{file} numbers its structures otherwise than the reference. Name one with --structure.")
    # Another program calls the gland by its own name.
    return gland if merged_name((case.structure or GLAND).split(",")) == GLAND else as_asked()


def _described(case: Case) -> tuple[object, tuple[str, ...]]:
    """The labels to merge, and their names in the data set's description."""
    named = dict(case.label_names)
    if case.labels is None:
        zones = {own: name for own, name in named.items() if is_zone(name)}
        if case.learn and are_all_zones([*zones.values()]) and not any(map(is_gland, named.values())):
            return sum(zones, ()), tuple(zones.values())
        # Beside other labels, a mask that happens to hold one value need not hold the gland's.
        (own,) = choose_structures(named, None, "dataset.json")
        others = {structure_key(name) for values, name in named.items() if values != own}
        if case.learn and (case.learn == "all" or others <= {*dict(case.learn)}):
            return sum(zones, own), (named[own],)
        if len(named) > 1:
            raise InputError(
                f"dataset.json lists {', '.join(map(repr, named.values()))}, and the others may lie inside "
                f"'{named[own]}' or beside it. Say which make up the gland with --structure or --labels."
            )
    if not isinstance(case.labels, tuple):
        return case.labels, tuple(named.values()) if len(named) == 1 else ()
    exact = named.get(case.labels)
    merged = tuple(name for own, name in named.items() if set(own) <= {*case.labels})
    # The gland with what lies inside it, such as a lesion, is still the gland.
    return case.labels, (exact,) if exact else tuple(filter(is_gland, merged))[:1] or merged


def further_labels(labels: LabelFile, case: Case, gland: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    """The keys or values of each structure that the file has labels for, other than the gland itself."""
    named: list[tuple[tuple[int, ...], str]]
    if labels.names:
        named = [((key,), name) for key, name in labels.names.items()]
    elif case.label_names:
        named = list(case.label_names)
    else:
        present = labels.present if len(labels.present) > 1 else []
        named = [((value,), f"label {value}") for value in present if (value,) != case.labels]
    held: dict[str, tuple[int, ...]] = {}
    asked = {*dict(case.structure_files), *dict(case.learn if isinstance(case.learn, tuple) else ())}
    for keys, name in named:
        if name == IGNORE and case.learn and {*keys} & {*labels.present}:
            raise InputError(f"{labels.file} has voxels labelled `ignore`. Label the whole case, or leave it out.")
        if (name,) != gland and name != IGNORE and not is_gland(name):
            key = structure_key(name) if structure_key(name) in asked else without_lesion_number(structure_key(name))
            held[key] = held.get(key, ()) + keys
    return held
