"""What `segment` keeps beside a record for `review` and the overview: the model's masks and maps, and small views."""

from collections.abc import Mapping

from pydantic import ConfigDict, TypeAdapter

from prostaray.data.structures import MAIN
from prostaray.evaluation.pictures import Picture, draw_planes
from prostaray.evaluation.worklist import traits_of
from prostaray.geometry.guidance import Guidance
from prostaray.geometry.image import Image
from prostaray.models.segmentation import Segmentation
from prostaray.runs.results.records import Record, Slot
from prostaray.runs.results.saved import Saved, load_masks, save_masks
from prostaray.storage.hashes import digest

_PICTURES = TypeAdapter(tuple[Picture, ...], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


def keep_for_review(slot: Slot, record: Record, scan: Image, result: Segmentation, with_pictures: bool) -> None:
    """Writes the hidden files, and names them in the record."""
    maps, masks = {}, result.mask.by_structure()
    if result.probability is not None and result.certainty is not None:
        guidance = Guidance.of(result.probability, result.certainty)
        maps, record.uncertainty = vars(guidance), guidance.uncertainty
    record.uncertainty = record.uncertainty if result.expected_dsc is None else 1 - result.expected_dsc
    record.model_masks, record.traits = (
        save_masks(slot, record, "model", Saved(masks, maps)),
        traits_of(scan, result.mask.voxels),
    )
    if with_pictures:
        keep_pictures(slot, record, pictures_of(scan, masks), record.mask_digests)


def guidance_of(slot: Slot, record: Record) -> Guidance | None:
    """What the model saw in the scan, if that was kept."""
    maps = load_masks(slot, record, record.model_masks).working if record.model_masks else {}
    return Guidance(**maps) if maps else None


def pictures_of(scan: Image, masks: Mapping[str, Image]) -> tuple[Picture, ...]:
    """The gland's outline in each plane."""
    return draw_planes({"predicted": masks[MAIN]}, Image(scan.voxels, scan.grid))


def pictures_name(record: Record, digests: Mapping[str, str]) -> str:
    """The file for the pictures of these masks."""
    return f"pictures-{digest(record.key, record.image_digest, digests.get(MAIN))}"


def keep_pictures(slot: Slot, record: Record, pictures: tuple[Picture, ...], digests: Mapping[str, str]) -> None:
    """Writes the pictures of the masks that have these digests, and names them in the record."""
    record.pictures = pictures_name(record, digests)
    (slot.place / record.pictures).write_bytes(_PICTURES.dump_json(pictures))


def kept_pictures(slot: Slot, record: Record) -> tuple[Picture, ...] | None:
    """The pictures that the record names, if they are there."""
    try:
        return _PICTURES.validate_json((slot.place / record.pictures).read_bytes()) if record.pictures else None
    except (OSError, ValueError):
        return None
