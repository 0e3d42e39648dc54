"""Read a case's mask: the gland, and as its layers the further structures that the case has labels for."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from prostaray.data.cases import Author, Case
from prostaray.data.formats.frames import stacked
from prostaray.data.formats.label_choice import further_labels, gland_of, learned_values
from prostaray.data.formats.label_files import open_labels
from prostaray.data.formats.scans import read_scan
from prostaray.data.structures import (
    GLAND,
    MAIN,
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

MOST_STRUCTURES = 100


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
    if labels.values is not None and (isinstance(case.labels, tuple) or learned_values(case)):
        labels = replace(labels, names={}, union=None)  # the user's values go before the names in our header's note
    drawn_by = _author(labels.drawn_by, case.mask_by)
    by_model = drawn_by == "model"
    if by_model and not (case.mask_is_named and labels.file == case.mask):
        raise InputError(
            f"{labels.file} is prostaray's own unreviewed output, and so no reference. Correct it or, if you have "
            "checked it, name it in the `mask` column of a case table."
        )
    gland, structures = gland_of(labels, case, is_prediction=False)
    if labels.has_contours and not (by_model or gland.voxels.any()):
        raise InputError(
            f"{labels.file} has no closed contour for {', '.join(map(repr, structures))}. "
            "Contour it, or choose another structure with --structure."
        )
    held, own_files = further_labels(labels, case, structures), dict(case.structure_files)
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
    gland, structures = gland_of(labels, case, is_prediction=True)
    is_binary = not labels.names and labels.present in ([], [1], [255])
    by_value = {} if labels.names else learned_values(case)
    held = {} if is_binary else further_labels(labels, case, structures) | by_value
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
