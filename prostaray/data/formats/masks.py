"""Read a case's mask: the gland, and as its layers the further structures that the case has labels for."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from prostaray.data.cases import Author, Case
from prostaray.data.formats.frames import stacked
from prostaray.data.formats.label_files import LabelFile, open_labels
from prostaray.data.formats.scans import read_scan
from prostaray.data.structures import (
    GLAND,
    MAIN,
    are_all_zones,
    choose_numbered,
    choose_structures,
    is_gland,
    is_unnamed,
    is_zone,
    merged_name,
    structure_key,
    without_lesion_number,
)
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.parts import with_cut_outs
from prostaray.storage.location import Location, printable

MAX_LABELS_LISTED, MOST_STRUCTURES = 8, 100
IGNORE = "ignore"  # nnU-Net's label for voxels that nobody has labelled


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask, and where it was taken from."""

    image: Image
    file: Location
    structures: tuple[str, ...] = ()  # that make up the gland; empty where nothing names them
    drawn_by: Author = "other"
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
    if case.frames and case.mask == case.frames[0].mask:
        masks = [open_reference(frame, read_scan(frame).grid) for frame in case.frames]
        image, author = stacked(case.frames, [own.image for own in masks]), _author(*(own.drawn_by for own in masks))
        return replace(masks[0], image=image, drawn_by=author)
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
    if labels.values is not None and (isinstance(case.labels, tuple) or _learned_values(case)):
        labels = replace(labels, names={}, union=None)  # the user's values go before the names in our header's note
    drawn_by = _author(labels.drawn_by, case.mask_by)
    by_model = drawn_by == "model"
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
            drawn_by = _author(drawn_by, own)
        elif name not in own_files and (keys := held.get(name) or (values if not labels.names else None)):
            layers[name] = labels.voxels(values if values and not labels.names else keys).voxels
    taken = {value for values in wanted.values() for value in values or ()}
    unused = [
        name for name, keys in held.items() if name not in wanted and (labels.names or not taken.issuperset(keys))
    ]
    unused += [name for name, file in own_files.items() if file and name not in wanted]
    return Mask(
        _filled(gland, layers), labels.file, structures, drawn_by, () if case.reviewed_digest else tuple(unused)
    )


def open_prediction(case: Case, file: Location, grid: Grid | None = None, value_names: Sequence[str] = ()) -> Mask:
    """A mask to be scored, with every further structure that it holds.

    The case's structure and labels choose only where the file holds more than the gland.
    """
    labels = open_labels(case, file, grid, value_names)
    gland, structures = _gland(labels, case, is_prediction=True)
    is_binary = not labels.names and labels.present in ([], [1], [255])
    held = {} if is_binary else _further(labels, case, structures) | ({} if labels.names else _learned_values(case))
    layers = {name: labels.voxels(keys).voxels for name, keys in held.items()}
    is_learned = case.learn or case.structure_files
    image = _filled(gland, layers) if is_learned else replace(gland, layers=layers)
    return Mask(image, labels.file, structures, labels.drawn_by)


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
        raise InputError(f"{file} no longer holds {lost[0]} under that name, or has gained a value. Undo that change.")
    return {name: labels.voxels(own) for name, own in keys.items()}


def open_every_structure(
    case: Case, grid: Grid | None, value_names: Sequence[str] = ()
) -> tuple[dict[str, Image], str, Author]:
    """All that the case's mask holds, by the file's own names; the gland's name there; and who drew it.

    The gland is under MAIN, if a name says which it is. Where the case chooses or adds structures, only those.
    """
    assert case.mask
    labels = open_labels(case, case.mask, grid, value_names)
    is_chosen = case.structure or case.labels or case.learn or case.structure_files or case.rival_masks
    if is_chosen or (not labels.names and len(labels.present) < 2):
        mask = open_reference(replace(case, mask_is_named=True), grid)
        return mask.image.by_structure(), merged_name(mask.structures), mask.drawn_by
    names = labels.names or {value: f"label {value}" for value in labels.present}
    if len(names) > MOST_STRUCTURES:
        raise InputError(f"{labels.file} holds {len(names)} labels, as a scan does. Choose the gland's with --labels.")
    if len({*map(structure_key, names.values())}) < len(names):
        raise InputError(f"{labels.file} has two structures of one name. Rename one, or choose with --labels.")
    gland = None
    with suppress(InputError):
        (gland,) = choose_structures(names, None, labels.file)
    masks = {MAIN if key == gland else name: labels.voxels([key]) for key, name in names.items()}
    name = GLAND if gland is None or names[gland] == MAIN or is_unnamed(names[gland]) else names[gland]
    return masks, name, _author(labels.drawn_by, case.mask_by)


def _author(*claims: Author) -> Author:
    """The claim that lets a score say least."""
    return min(claims, key=get_args(Author).index)


def _filled(gland: Image, layers: dict[str, np.ndarray]) -> Image:
    """The gland with its layers, and with the holes that they left in it filled."""
    others = (voxels for name, voxels in layers.items() if not is_zone(name))
    return Image(with_cut_outs(gland.voxels, others), gland.grid, layers)


def _learned_values(case: Case) -> dict[str, tuple[int, ...]]:
    """The values that --learn gives for structures in the mask itself."""
    elsewhere = {name for name, file in case.structure_files if file != case.mask}
    learned = case.learn if isinstance(case.learn, tuple) else ()
    return {name: values for name, values in learned if values and name not in elsewhere}


def _gland(labels: LabelFile, case: Case, is_prediction: bool) -> tuple[Image, tuple[str, ...]]:
    """The main structure, and the names of what it was merged from."""
    if labels.names:
        keys = _choose(labels, case, is_prediction)
        return labels.voxels(keys), tuple(labels.names[key] for key in keys)
    wanted, structures = _described(case) if case.label_names and not is_prediction else (case.labels, ())
    present, learned = labels.present, _learned_values(case)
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
    asked = {*dict(case.structure_files), *dict(case.learn if isinstance(case.learn, tuple) else ())}
    for keys, name in named:
        if name == IGNORE and case.learn and {*keys} & {*labels.present}:
            raise InputError(f"{labels.file} has voxels labelled `ignore`. Label the whole case, or leave it out.")
        if (name,) != gland and name != IGNORE and not is_gland(name):
            key = structure_key(name) if structure_key(name) in asked else without_lesion_number(structure_key(name))
            held[key] = held.get(key, ()) + keys
    return held


def _from_own_file(
    case: Case, name: str, values: tuple[int, ...] | None, file: Location, grid: Grid
) -> tuple[np.ndarray, Author]:
    """A structure's voxels, and who drew them. A value chooses where the file is not this one's alone."""
    labels = open_labels(case, file, grid)
    is_shared = [case.mask, *dict(case.structure_files).values()].count(file) > 1
    if labels.names:
        own = {key: structure_key(own) for key, own in labels.names.items()}
        is_alone = len(own) == 1 and not any(is_gland(one) or is_zone(one) for one in own.values())
        keys = [key for key in own if is_alone or name in (own[key], without_lesion_number(own[key]))]
    elif values:
        keys = list(values)
    else:
        keys = [] if is_shared or len(labels.present) > 1 else labels.present or [1]
    if not keys:
        holds = ", ".join(map(repr, labels.names.values())) or "several labels"
        raise InputError(
            f"{file} holds {holds}. Say which is {name}, by its name there or with --learn {name}=VALUE[+VALUE]."
        )
    return labels.voxels(keys).voxels, labels.drawn_by
