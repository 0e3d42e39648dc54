"""A result as its files are now. The user may have corrected its mask, or moved it away."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache

import numpy as np

from prostaray.data.formats.images.writing import MASK_SUFFIXES
from prostaray.data.formats.masks import read_structures
from prostaray.data.structures import MAIN, are_all_zones, is_zone
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.geometry.measures import measure_gland, volume_ml
from prostaray.geometry.parts import tiling
from prostaray.runs.results.records import FileState, Record, Result
from prostaray.storage.hashes import digest
from prostaray.storage.location import Location

MASK_KINDS = (*MASK_SUFFIXES, ".rtstruct.dcm", ".seg.dcm")  # the outputs that can be read back
# A correction settles doubts about the outline, but not about the millimetres.
LASTING_REASON = "the header"


@dataclass(frozen=True, eq=False)
class Current:
    """The result that agrees with the files and, if any was corrected, the masks that they hold."""

    result: Result
    states: dict[str, FileState]
    correction: Mapping[str, Image] = field(default_factory=dict)  # by structure


def current(record: Record, folder: Location, trust_stamps: bool = False) -> Current:
    """Looks at the record's files, and measures a corrected mask again."""
    states = record.states(folder, trust_stamps)
    present = [name for name, own in record.files.items() if own.kind and states[name] != "missing"]
    result = with_outputs(record.result, folder, present)
    sizes = ("volume_ml", "width_mm", "height_mm", "length_mm", *(result.model_extra or ()))
    unmeasured = dict.fromkeys(sizes) | {"needs_review": True}
    if record.files and not present:
        gone = {"status": "missing", "review": None, "review_reasons": ["its files are gone"]}
        return Current(result.model_copy(update=unmeasured | gone), states)
    try:
        corrected, masks = _corrected_masks(record, folder, states)
    except InputError as error:
        message = f"An output was changed after prostaray wrote it, and is left alone, but cannot be measured. {error}"
        return Current(result.model_copy(update=unmeasured | {"status": "failed", "error": message}), states)
    if not corrected:
        return Current(result, states)
    name = corrected[0]
    reasons = [reason for reason in result.review_reasons if reason.startswith(LASTING_REASON)]
    changes = {"status": "corrected", "review": "corrected", "needs_review": bool(reasons), "review_reasons": reasons}
    result = with_outputs(result, folder, [name, *(other for other in present if other != name)])
    # What no file holds may not fit the corrected masks.
    return Current(result.model_copy(update=unmeasured | measures(masks) | changes | {"error": None}), states, masks)


def with_outputs(result: Result, folder: Location, file_names: list[str]) -> Result:
    """The result, with the paths of these files."""
    outputs = [str(folder / name) for name in file_names]
    return result.model_copy(update={"output": next(iter(outputs), None), "outputs": outputs})


def measures(masks: Mapping[str, Image]) -> dict[str, float | None]:
    """The gland's volume and diameters and each further structure's volume, as fields of a result."""
    sizes = asdict(measure_gland(masks[MAIN])) if MAIN in masks else {}
    sizes |= {f"{name}_volume_ml": volume_ml(mask) for name, mask in masks.items() if name != MAIN}
    return {name: rounded(value) for name, value in sizes.items()}


def rounded(value: float | None) -> float | None:
    """A measure as it is reported: four decimals, and None for NaN."""
    return None if value is None or value != value else round(float(value), 4)


def mask_digests(masks: Mapping[str, Image]) -> dict[str, str]:
    """Names each mask's voxels, in their stored order."""
    return {name: digest(np.packbits(mask.voxels).tobytes()) for name, mask in masks.items()}


def shown(digests: Mapping[str, str], structures: Sequence[str]) -> str:
    """Names what a file of these structures shows."""
    return ",".join(digests.get(name, "unknown") for name in structures)


def read_back(record: Record, file: Location) -> dict[str, Image]:
    """The masks in one of the record's files, on the scan's grid."""
    grid = record.file_grid.grid() if record.file_grid else None
    masks = read_structures(file, record.files[file.name].structures, grid)
    return {
        name: Image(one.voxels, record.true_grid.grid()) if record.true_grid else one for name, one in masks.items()
    }


def _corrected_masks(
    record: Record, folder: Location, states: dict[str, FileState]
) -> tuple[list[str], dict[str, Image]]:
    """The files that hold a correction and, if there are any, every structure as it now stands."""
    voxels_changed = any(states[name] == "changed" for name, own in record.files.items() if not own.kind)
    readable = [name for name, own in record.files.items() if own.kind in MASK_KINDS and states[name] != "missing"]
    edited = [
        name for name in readable if states[name] == "changed" or (voxels_changed and name.endswith((".mhd", ".nhdr")))
    ]
    followed = [name for name in readable if record.files[name].from_correction and name not in edited]
    read = cache(lambda name: read_back(record, folder / name))
    held = {structure: name for name in readable for structure in record.files[name].structures}
    # Files that were edited go before those that we made from an edit.
    corrected = {
        structure: name
        for structure in held
        if (name := _correction_of(structure, record, folder, read, edited, edited))
        or (name := _correction_of(structure, record, folder, read, followed, edited))
    }
    if not corrected:
        return [], {}
    masks = {structure: read(name)[structure] for structure, name in (held | corrected).items()}
    rank = dict.fromkeys([MAIN, *held], 0) | {structure: 1 + (name in edited) for structure, name in corrected.items()}
    return list(corrected.values()), masks | _following(record.result, masks, rank)


def _following(model: Result, masks: Mapping[str, Image], rank: Mapping[str, int]) -> dict[str, Image]:
    """Where the model's zones tiled its gland, the one that the user did not edit follows the other."""
    zones = list(filter(is_zone, masks))
    zoned_ml = sum(getattr(model, f"{zone}_volume_ml", None) or 0 for zone in zones)
    if not (are_all_zones(zones) and np.isclose(zoned_ml, model.volume_ml or 0, atol=1e-3)):
        return {}
    voxels, grid = [masks[zone].voxels for zone in zones], masks[zones[0]].grid
    lead = max(rank[zone] for zone in zones) - rank[MAIN]
    if lead > 0 or MAIN not in masks:
        return {MAIN: Image(np.any(voxels, axis=0), grid)}
    tiles = tiling(masks[MAIN].voxels, voxels, grid.spacing_mm) if lead else voxels
    return {zone: Image(tile, grid) for zone, tile in zip(zones, tiles, strict=True)}


def _correction_of(
    structure: str,
    record: Record,
    folder: Location,
    read: Callable[[str], dict[str, Image]],
    candidates: Sequence[str],
    edited: Sequence[str],
) -> str | None:
    """The one of these files that holds the user's mask of a structure, if any does."""
    files = {name: record.files[name] for name in candidates if structure in record.files[name].structures}
    digests = {name: mask_digests({structure: read(name)[structure]})[structure] for name in files}
    written = {
        name: dict(zip(own.structures, own.shows.split(","), strict=False)).get(structure)
        for name, own in record.files.items()
        if name in edited and structure in own.structures
    }
    # A file that was only saved again is no correction, and one that a later edit started from is out of date.
    outdated = {record.mask_digests.get(structure), *(was for name, was in written.items() if digests.get(name) != was)}
    digests = {name: own for name, own in digests.items() if own not in outdated}
    if len(set(digests.values())) > 1:
        raise InputError(f"{' and '.join(str(folder / name) for name in digests)} differ. Keep only the right one.")
    return next(iter(digests), None)
