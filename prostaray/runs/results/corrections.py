"""A result as its files are now. The user may have corrected its mask, or moved it away."""

from dataclasses import asdict, dataclass

import numpy as np

from prostaray.data.cases import Case
from prostaray.data.formats.images.writing import MASK_SUFFIXES
from prostaray.data.formats.masks import open_prediction
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.geometry.measures import measure_gland
from prostaray.runs.results.records import FileState, Record, Result
from prostaray.storage.hashes import digest
from prostaray.storage.location import Location

MASK_KINDS = (*MASK_SUFFIXES, ".rtstruct.dcm", ".seg.dcm")  # the outputs that can be read back
# A correction settles doubts about the outline, but not about the millimetres.
LASTING_REASON = "the header"


@dataclass(frozen=True, eq=False)
class Current:
    """The result that agrees with the files, and the corrected mask if there is one."""

    result: Result
    states: dict[str, FileState]
    correction: Image | None = None


def current(record: Record, folder: Location, trust_stamps: bool = False) -> Current:
    """Looks at the record's files, and measures a corrected mask again."""
    states = record.states(folder, trust_stamps)
    present = [name for name, own in record.files.items() if own.kind and states[name] != "missing"]
    result = with_outputs(record.result, folder, present)
    unmeasured = dict.fromkeys(("volume_ml", "width_mm", "height_mm", "length_mm")) | {"needs_review": True}
    if record.files and not present:
        gone = {"status": "missing", "review": None, "review_reasons": ["its files are gone"]}
        return Current(result.model_copy(update=unmeasured | gone), states)
    try:
        corrected = _corrected_masks(record, folder, states)
    except InputError as error:
        message = f"An output was changed after prostaray wrote it, and is left alone, but cannot be measured. {error}"
        return Current(result.model_copy(update=unmeasured | {"status": "failed", "error": message}), states)
    if not corrected:
        return Current(result, states)
    name, mask = next(iter(corrected.items()))
    reasons = [reason for reason in result.review_reasons if reason.startswith(LASTING_REASON)]
    changes = {"status": "corrected", "review": "corrected", "needs_review": bool(reasons), "review_reasons": reasons}
    result = with_outputs(result, folder, [name, *(other for other in present if other != name)])
    return Current(result.model_copy(update=measures(mask) | changes | {"error": None}), states, mask)


def with_outputs(result: Result, folder: Location, file_names: list[str]) -> Result:
    """The result, with the paths of these files."""
    outputs = [str(folder / name) for name in file_names]
    return result.model_copy(update={"output": next(iter(outputs), None), "outputs": outputs})


def measures(mask: Image) -> dict[str, float | None]:
    """A mask's volume and diameters, as fields of a result."""
    return {name: rounded(value) for name, value in asdict(measure_gland(mask)).items()}


def rounded(value: float | None) -> float | None:
    """A measure as it is reported: four decimals, and None for NaN."""
    return None if value is None or value != value else round(float(value), 4)


def mask_digest(mask: Image) -> str:
    """Names a mask's voxels, in their stored order."""
    return digest(np.packbits(mask.voxels).tobytes())


def read_back(record: Record, file: Location) -> Image:
    """One of the record's masks, on the scan's grid."""
    grid = record.file_grid.grid() if record.file_grid else None
    mask = open_prediction(Case(file.name, "", file, file), file, grid).image
    return Image(mask.voxels, record.true_grid.grid()) if record.true_grid else mask


def _corrected_masks(record: Record, folder: Location, states: dict[str, FileState]) -> dict[str, Image]:
    """The files that hold the user's mask. Those that were edited go before those that we made from an edit."""
    voxels_changed = any(states[name] == "changed" for name, own in record.files.items() if not own.kind)
    readable = {name: own for name, own in record.files.items() if own.kind in MASK_KINDS and states[name] != "missing"}
    edited = [
        name for name in readable if states[name] == "changed" or (voxels_changed and name.endswith((".mhd", ".nhdr")))
    ]
    for candidates in (edited, [name for name, own in readable.items() if own.from_correction and name not in edited]):
        masks = {name: read_back(record, folder / name) for name in candidates}
        digests = {name: mask_digest(mask) for name, mask in masks.items()}
        # A file that was only saved again is no correction, and one that a later edit started from is out of date.
        outdated = {
            record.mask_digest,
            *(readable[name].shows for name in edited if digests.get(name) != readable[name].shows),
        }
        masks = {name: mask for name, mask in masks.items() if digests[name] not in outdated}
        if len({digests[name] for name in masks}) > 1:
            raise InputError(f"{' and '.join(str(folder / name) for name in masks)} differ. Keep only the right one.")
        if masks:
            return masks
    return {}
