"""Read a case's mask: the gland, and as its layers the further structures that the case has labels for."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from prostaray.data.cases import Case
from prostaray.data.formats.label_files import LabelFile, open_labels
from prostaray.data.structures import (
    GLAND,
    MAIN,
    are_all_zones,
    choose_numbered,
    choose_structures,
    is_gland,
    is_zone,
    merged_name,
    structure_key,
)
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.storage.location import Location, printable

MAX_LABELS_LISTED = 8


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask, and where it was taken from."""

    image: Image
    file: Location
    structures: tuple[str, ...] = ()  # that make up the gland; empty where nothing names them
    by_model: bool = False  # a model of ours drew it, and nobody has reviewed it
    unused: tuple[str, ...] = ()  # further structures that it has labels for, and that were not asked for

    @property
    def origin(self) -> str:
        """The file and the structures, in words."""
        return ", ".join([printable(self.file.name), *(f"'{name}'" for name in self.structures)])


def read_mask(case: Case, grid: Grid | None = None) -> Image:
    """The reference's voxels: see `open_reference`."""
    return open_reference(case, grid).image


def open_reference(case: Case, grid: Grid | None = None) -> Mask:
    """The case's mask, voxel for voxel on `grid`, or on its own grid if none is given."""
    if case.mask is None:
        raise InputError(
            f"{case.image} has no mask; prostaray's own output and labels of another series do not count. "
            "Name one in the `mask` column of a case table, or leave it out."
        )
    if case.rival_masks:
        listed = ", ".join(map(str, (case.mask, *case.rival_masks)))
        raise InputError(
            f"{case.image} has several label files: {listed}. Name one in the `mask` column of a case table."
        )
    labels = open_labels(case, case.mask, grid)
    by_model = labels.by_model or case.mask_by_model
    if by_model and not (case.mask_is_named and labels.file == case.mask):
        raise InputError(
            f"{labels.file} is prostaray's own unreviewed output, and so no reference. Correct it or, if you have "
            "checked it, name it in the `mask` column of a case table."
        )
    gland, structures = _gland(labels, case, is_prediction=False)
    if labels.has_contours and not (by_model or gland.voxels.any()):
        raise InputError(
            f"{labels.file} has no closed contour for {', '.join(map(repr, structures))}. "
            "Contour it, or choose another structure with --structure."
        )
    held, own_files = _further(labels, case, structures), dict(case.structure_files)
    wanted = (
        dict(case.learn)
        if isinstance(case.learn, tuple)
        else dict.fromkeys([*own_files, *(held if case.learn else ())])
    )
    layers = {}
    for name, values in wanted.items():
        if file := own_files.get(name):
            layers[name], own = _from_own_file(case, name, values, file, gland.grid)
            by_model = by_model or own
        elif name not in own_files and (keys := held.get(name) or (values if not labels.names else None)):
            layers[name] = labels.voxels(values if values and not labels.names else keys).voxels
    taken = {value for values in wanted.values() for value in values or ()}
    unused = [
        name for name, keys in held.items() if name not in wanted and (labels.names or not taken.issuperset(keys))
    ]
    unused += [name for name, file in own_files.items() if file and name not in wanted]
    return Mask(replace(gland, layers=layers), labels.file, structures, by_model, tuple(unused))


def open_prediction(case: Case, file: Location, grid: Grid | None = None, value_names: Sequence[str] = ()) -> Mask:
    """A mask to be scored, with every further structure that it holds.

    The case's structure and labels choose only where the file holds more than the gland.
    """
    labels = open_labels(case, file, grid, value_names)
    gland, structures = _gland(labels, case, is_prediction=True)
    held = _further(labels, case, structures) if labels.names or len(labels.present) > 1 else {}
    if not labels.names and isinstance(case.learn, tuple) and labels.present != [1]:
        held |= {name: values for name, values in case.learn if values}
    layers = {name: labels.voxels(keys).voxels for name, keys in held.items()}
    return Mask(replace(gland, layers=layers), labels.file, structures, labels.by_model)


def read_structures(file: Location, names: Sequence[str], grid: Grid | None) -> dict[str, Image]:
    """The masks in a file that was written with these structures, and may have been edited since."""
    case = Case(file.name, "", file, file)
    if tuple(names) == (MAIN,):
        return {MAIN: Image((gland := open_prediction(case, file, grid).image).voxels, gland.grid)}
    labels = open_labels(case, file, grid, names)
    keys = {name: [key for key, own in labels.names.items() if structure_key(own) == name] for name in names}
    if MAIN in keys:  # under whatever name the model has for it
        keys[MAIN] = [key for key, own in labels.names.items() if structure_key(own) not in {*names} - {MAIN}]
        keys[MAIN] = [key for key in keys[MAIN] if len(keys[MAIN]) == 1 or is_gland(labels.names[key])]
    if lost := [name for name in names if not keys[name]]:
        raise InputError(f"{file} no longer has a structure named {lost[0]}. Give it that name again.")
    return {name: labels.voxels(own) for name, own in keys.items()}


def _gland(labels: LabelFile, case: Case, is_prediction: bool) -> tuple[Image, tuple[str, ...]]:
    """The main structure, and the names of what it was merged from."""
    if labels.names:
        keys = _choose(labels, case, is_prediction)
        return labels.voxels(keys), tuple(labels.names[key] for key in keys)
    wanted, structures = _described(case) if case.label_names and not is_prediction else (case.labels, ())
    present, learned = labels.present, dict(case.learn) if isinstance(case.learn, tuple) else {}
    if isinstance(wanted, tuple) and not (is_prediction and len(present) == 1):  # most predictions are 0 and 1
        return labels.voxels(wanted), structures
    of_zones = {value for name, values in learned.items() if is_zone(name) for value in values or ()}
    if (
        wanted is None
        and len(present) > 1
        and not (are_all_zones([*filter(is_zone, learned)]) and of_zones >= {*present})
    ):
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
    if len(names) == 1 or asked == gland or case.labels == "all":
        return gland
    if asked:
        raise InputError(f"{file} numbers its structures otherwise than the reference. Name one with --structure.")
    # Another program calls the gland by its own name.
    return gland if merged_name((case.structure or GLAND).split(",")) == GLAND else as_asked()


def _described(case: Case) -> tuple[object, tuple[str, ...]]:
    """The labels to merge, and their names in the data set's description."""
    named = dict(case.label_names)
    if case.labels is None:
        # Beside other labels, a mask that happens to hold one value need not hold the gland's.
        (own,) = choose_structures(named, None, "dataset.json")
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


def _further(labels: LabelFile, case: Case, gland: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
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
    for keys, name in named:
        if (name,) != gland and not is_gland(name):
            # Programs give each lesion a segment of its own, under one name.
            held[structure_key(name)] = held.get(structure_key(name), ()) + keys
    return held


def _from_own_file(
    case: Case, name: str, values: tuple[int, ...] | None, file: Location, grid: Grid
) -> tuple[np.ndarray, bool]:
    """A structure's voxels, and whether a model drew them. A value chooses where the file is not this one's alone."""
    labels = open_labels(case, file, grid)
    is_shared = [case.mask, *dict(case.structure_files).values()].count(file) > 1
    if labels.names:
        keys = [key for key, own in labels.names.items() if structure_key(own) == name or len(labels.names) == 1]
    else:
        is_alone = not is_shared and len(labels.present) < 2
        keys = labels.present or [1] if is_alone or not (values or is_shared) else list(values or ())
    if not keys:
        holds = ", ".join(map(repr, labels.names.values())) or "several structures"
        raise InputError(f"{file} holds {holds}. Say which is {name}, by its name there or with --learn {name}=VALUE.")
    return labels.voxels(keys).voxels, labels.by_model
