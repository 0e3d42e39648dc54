"""Make a result's files, and put them in place without losing anything."""

import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from prostaray.data.cases import Author
from prostaray.data.formats.images.writing import MASK_SUFFIXES, label_image, write_image, write_mask, write_segments
from prostaray.data.formats.scans import Scan
from prostaray.data.names import MAP_ENDINGS
from prostaray.data.structures import MAIN, Style
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.jobs.selection import DICOM_KINDS, FORMATS, Content
from prostaray.runs.results.corrections import Current, mask_digests, shown
from prostaray.runs.results.records import OutputFile, Record, Slot, sha256_of
from prostaray.storage.hashes import sha256
from prostaray.storage.location import Location


@dataclass(frozen=True, eq=False)
class Source:
    """What a result's files are made from."""

    masks: Mapping[str, Image]  # by structure
    main_structure: str  # the gland's name in files
    maps: Mapping[str, np.ndarray | None] = field(default_factory=dict)  # by their files' ending
    drawn_by: Author = "model"
    styles: Mapping[str, Style] = field(default_factory=dict)  # by structure, where the user gave any
    add_to: Location | None = None  # an RTSTRUCT, whose own structures go into ours


def render(
    files: Mapping[str, Content], folder: Location, scan: Scan, source: Source
) -> tuple[dict[str, bytes], dict[str, str]]:
    """The content of each file that can be made, a detached header's voxels included, and why any other cannot."""
    errors = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in files.items():
            try:
                _write(content, scan, source, Location.parse(scratch) / name)
            except InputError as error:
                errors[name] = str(error).replace(str(Location.parse(scratch)), str(folder))
        # A header goes after the data that it names.
        paths = sorted(Path(scratch).iterdir(), key=lambda path: path.name in files)
        return {path.name: path.read_bytes() for path in paths}, errors


def require_replaceable(file: Location, record: Record | None) -> None:
    """Refuses a file that is not exactly as `segment` wrote it for this record."""
    own = record.files.get(file.name) if record else None
    if own.state(file) == "changed" if own else (file.stamp() or (file.exists(),))[0]:
        origin = "was changed after prostaray wrote it" if own else "was not written by `prostaray segment`"
        raise InputError(f"{file} exists and {origin}, so it is left alone. Choose another --out, or move it away.")


def deliver(slot: Slot, earlier: Record | None, record: Record, contents: Mapping[str, bytes]) -> None:
    """Writes the files and their record, and deletes the earlier files that the record no longer lists."""
    dropped = [name for name in (earlier.files if earlier else ()) if name not in record.files]
    for name in [*contents, *dropped]:
        require_replaceable(slot.folder / name, earlier)
    for name in dropped:
        (slot.folder / name).delete()
    for name in contents:
        record.files[name].replaced_sha256 = sha256_of(slot.folder / name)
    if contents:
        slot.save(record)
    for name, content in contents.items():
        (slot.folder / name).write_bytes(content)
        record.files[name].replaced_sha256, record.files[name].stamp = "", (slot.folder / name).stamp()
    if contents or record != earlier:
        slot.save(record, earlier)
    if earlier and earlier.key != record.key:
        slot.remove(earlier)


def entries(
    files: Mapping[str, Content], contents: Mapping[str, bytes], source: Source, job: str
) -> dict[str, OutputFile]:
    """What a record says of each new file, in the order of `files`."""
    digests, made = mask_digests(source.masks), {}
    for name in sorted(contents, key=lambda name: [*files, name].index(name)):
        content = files.get(name, Content(""))
        made[name] = OutputFile(
            **asdict(content),
            shows=shows(content, digests, job),
            from_correction=source.drawn_by == "corrected",
            sha256=sha256(contents[name]),
        )
    return made


def shows(content: Content, digests: Mapping[str, str], job: str) -> str:
    """Names the masks or the map that such a file would show."""
    return job if content.kind in MAP_ENDINGS else shown(digests, content.structures)


def present_files(now: Current) -> dict[str, Content]:
    """The outputs of a result that are still there."""
    there = {*now.record.interrupted(now.slot.folder), *(name for name in now.states if now.states[name] != "missing")}
    return {
        name: Content(own.kind, own.structures) for name, own in now.record.files.items() if own.kind and name in there
    }


def outdated_files(
    now: Current, files: Mapping[str, Content], digests: Mapping[str, str], job: str
) -> dict[str, Content]:
    """Those of these files that do not show these masks, or this job's maps."""
    written = now.record.files
    voxels_lost = any(not own.kind and now.states[name] == "missing" for name, own in written.items())
    return {
        name: content
        for name, content in files.items()
        if now.states.get(name, "missing") == "missing"
        or (written[name].shows, written[name].structures) != (shows(content, digests, job), content.structures)
        or (voxels_lost and content.kind in (".mhd", ".nhdr"))
    }


def files_to_follow(now: Current, files: Mapping[str, Content]) -> dict[str, Content]:
    """Those of these files that lag behind a reviewed result. One that the user has changed is not among them."""
    changed = [name for name, state in now.states.items() if state == "changed"]
    voxels_changed = any(not now.record.files[name].kind for name in changed)
    return {
        name: content
        for name, content in outdated_files(now, files, now.digests, now.record.job).items()
        if content.kind not in MAP_ENDINGS and name not in changed
        if not (voxels_changed and name.endswith((".mhd", ".nhdr")))
    }


def _write(content: Content, scan: Scan, source: Source, file: Location) -> None:
    kind, structures, grid = content.kind, content.structures, scan.stored_grid
    if lacking := [name for name in structures if name not in source.masks]:
        raise InputError(f"The corrected masks lack {lacking[0]}. For the model's own, choose another --out.")
    masks = {
        source.styles.get(name) or Style(source.main_structure if name == MAIN else name): Image(
            source.masks[name].voxels, grid
        )
        for name in structures
    }
    if kind == FORMATS["seg.nrrd"]:
        write_segments({style: mask.voxels for style, mask in masks.items()}, grid, file, source.drawn_by)
    elif kind in MASK_SUFFIXES:
        write_mask(label_image([*masks.values()]), file, source.drawn_by, structures if structures != (MAIN,) else ())
    elif kind in MAP_ENDINGS:
        if (values := source.maps.get(kind)) is None:
            raise InputError("This model gives no probability and certainty maps.")
        write_image(Image(values.astype("float32"), grid), file)
    elif kind in DICOM_KINDS:
        from prostaray.data.formats.dicom.segmentations import write_seg
        from prostaray.data.formats.dicom.structure_sets import write_rtstruct

        if scan.series is None:
            raise InputError("An RTSTRUCT or SEG refers to a DICOM series. Give --scan that series.")
        if kind == FORMATS["seg"]:
            write_seg(masks, scan.series, file, source.drawn_by)
        else:
            write_rtstruct(masks, scan.series, file, source.drawn_by, source.add_to)
    else:
        from prostaray.data.formats.outlines import write_contours, write_mesh

        (name,) = structures
        if kind == FORMATS["csv"]:
            write_contours(source.masks[name], file)
        else:
            write_mesh(source.masks[name], file, may_be_empty=name != MAIN or source.drawn_by == "corrected")
