"""A result as it is now. A person may have reviewed it, corrected its mask in another program, or moved it away."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cache, cached_property

import numpy as np

from prostaray.data.cases import Author
from prostaray.data.formats.images.writing import MASK_SUFFIXES
from prostaray.data.formats.masks import read_structures
from prostaray.data.structures import MAIN
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.geometry.measures import GlandSize, measure_gland, volume_ml
from prostaray.geometry.parts import tiling
from prostaray.runs.results.records import FileState, Record, Result, Slot
from prostaray.runs.results.saved import Saved, load_masks
from prostaray.storage.hashes import digest
from prostaray.storage.location import Location

MASK_KINDS = (*MASK_SUFFIXES, ".rtstruct.dcm", ".seg.dcm")  # the outputs that can be read back
# A person's review settles doubts about the outline, but not about the millimetres.
LASTING_REASON = "the header"


@dataclass(frozen=True, eq=False)
class Current:
    """A record, with the result and the masks that agree with its files and its review."""

    slot: Slot
    record: Record
    result: Result
    states: dict[str, FileState]
    digests: Mapping[str, str] = field(default_factory=dict)  # of the masks, by structure
    by_hand: Sequence[str] = ()  # the structures that a person has changed
    from_files: Mapping[str, Image] = field(default_factory=dict)  # all masks, if one was edited in another program

    @property
    def drawn_by(self) -> Author:
        """Whether the masks are still the model's own."""
        return "corrected" if self.result.status == "corrected" else "model"

    @property
    def is_reviewed(self) -> bool:
        """Whether a person's work would be lost with these masks."""
        return self.result.review not in (None, "pending")

    @cached_property
    def saved(self) -> Saved:
        """The masks, with the working data of the edit that made them."""
        if self.from_files:
            return Saved(self.from_files)
        return _saved(self.slot, self.record) or Saved(_held(self.record, self.slot.folder, self.states))


def current(slot: Slot, record: Record, trust_stamps: bool = False) -> Current:
    """Looks at the record's files and its review, and measures a mask that was edited in another program."""
    folder, review = slot.folder, record.review
    states = record.states(folder, trust_stamps)
    present = [name for name, own in record.files.items() if own.kind and states[name] != "missing"]
    result = with_outputs(record.result, folder, present)
    sizes = (*(own.name for own in fields(GlandSize)), *(result.model_extra or ()))
    unmeasured = dict.fromkeys(sizes) | {"needs_review": True}
    if record.files and not (present or (review.revision and record.interrupted(folder))):
        gone = {"status": "missing", "review": None, "review_reasons": ["its files are gone"]}
        return Current(slot, record, result.model_copy(update=unmeasured | gone), states)
    try:
        corrected, masks = _corrected_masks(slot, record, states)
    except InputError as error:
        message = f"An output was changed after prostaray wrote it, and is left alone, but cannot be measured. {error}"
        failed = {"status": "failed", "error": message}
        return Current(slot, record, result.model_copy(update=unmeasured | failed), states)
    digests = mask_digests(masks) or (review.edit.digests if review.edit else record.mask_digests)
    by_hand = [*(review.edit.by_hand if review.edit else ()), *corrected]
    by_hand = [name for name in dict.fromkeys(by_hand) if digests.get(name) != record.mask_digests.get(name)]
    decision = review.decision if review.decided_on == digests else None
    changes: dict[str, object] = {}
    is_corrected = any(own != record.mask_digests.get(name) for name, own in digests.items())
    if is_corrected or decision == "accepted":
        reasons = [reason for reason in result.review_reasons if reason.startswith(LASTING_REASON)]
        changes |= {"review": "accepted", "needs_review": bool(reasons), "review_reasons": reasons}
    if is_corrected:
        result = with_outputs(result, folder, list(dict.fromkeys([*corrected.values(), *present])))
        measured = measures(masks) if masks or not review.edit else review.edit.measures
        changes |= dict.fromkeys(sizes) | measured | {"status": "corrected", "review": "corrected", "error": None}
        changes["expected_dsc"] = None  # that was of the model's mask
    if decision == "rejected":
        changes |= {"review": "rejected", "review_note": review.note, "needs_review": True}
    return Current(slot, record, result.model_copy(update=changes), states, digests, by_hand, masks)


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


def _saved(slot: Slot, record: Record) -> Saved | None:
    """As `review` left them, or else the model's own. Format 1 kept neither."""
    name = record.review.history[record.review.position] if record.review.history else record.model_masks
    return load_masks(slot, record, name) if name else None


def _readable(record: Record, states: dict[str, FileState]) -> list[str]:
    return [name for name, own in record.files.items() if own.kind in MASK_KINDS and states[name] != "missing"]


def _held(record: Record, folder: Location, states: dict[str, FileState]) -> dict[str, Image]:
    for name in _readable(record, states):
        return read_back(record, folder / name)
    raise InputError(f"No output of {record.result.case} in {folder} is a mask. Run `segment` on it again.")


def _corrected_masks(
    slot: Slot, record: Record, states: dict[str, FileState]
) -> tuple[dict[str, str], dict[str, Image]]:
    """The file of each structure that was corrected in another program and, if there is any, every structure."""
    folder, readable, edit = slot.folder, _readable(record, states), record.review.edit
    voxels_changed = any(states[name] == "changed" for name, own in record.files.items() if not own.kind)
    edited = [
        name for name in readable if states[name] == "changed" or (voxels_changed and name.endswith((".mhd", ".nhdr")))
    ]
    followed = [
        name
        for name in readable
        if (own := record.files[name]).from_correction and name not in edited and not own.superseded
        if not (edit and own.shows == shown(edit.digests, own.structures))
    ]
    read = cache(lambda name: read_back(record, folder / name))
    held = dict.fromkeys(structure for name in readable for structure in record.files[name].structures)
    # Files that were edited go before those that we made from an edit.
    corrected = {
        structure: name
        for structure in held
        if (name := _correction_of(structure, record, folder, read, edited, edited))
        or (name := _correction_of(structure, record, folder, read, followed, edited))
    }
    if not corrected:
        return {}, {}
    saved = _saved(slot, record)
    masks = {**(saved.masks if saved else {}), **{name: read(file)[name] for name, file in corrected.items()}}
    rank = dict.fromkeys(masks, 0) | {structure: 1 + (name in edited) for structure, name in corrected.items()}
    return corrected, masks | _following(record.zones, masks, rank)


def _following(zones: Sequence[str], masks: Mapping[str, Image], rank: Mapping[str, int]) -> dict[str, Image]:
    """Of a gland and its zones, the side that the user did not edit follows the other."""
    if not zones:
        return {}
    voxels, grid = [masks[zone].voxels for zone in zones], masks[MAIN].grid
    lead = max(rank[zone] for zone in zones) - rank[MAIN]
    if lead > 0:
        drawn = np.any([masks[zone].voxels for zone in zones if rank[zone]], axis=0)
        voxels = [own if rank[zone] else own & ~drawn for zone, own in zip(zones, voxels, strict=True)]
    tiles = tiling(masks[MAIN].voxels, voxels, grid.spacing_mm) if lead < 0 else voxels
    gland = {MAIN: Image(np.any(voxels, axis=0), grid)} if lead > 0 else {}
    return gland | {zone: Image(tile, grid) for zone, tile in zip(zones, tiles, strict=True)}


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
    known = record.review.edit.digests if record.review.edit else record.mask_digests
    outdated = {known.get(structure), *(was for name, was in written.items() if digests.get(name) != was)}
    digests = {name: own for name, own in digests.items() if own not in outdated}
    if len(set(digests.values())) > 1:
        raise InputError(f"{' and '.join(str(folder / name) for name in digests)} differ. Keep only the right one.")
    return next(iter(digests), None)
