"""Find what is wrong with a data set: in each case's files, then between the cases."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Protocol

import numpy as np

from prostaray.data.cases import Author, Case, sweeps
from prostaray.data.cohorts.structure_checks import Overlaps, overlaps_of, suspect_labels
from prostaray.data.formats.masks import Mask, open_reference
from prostaray.data.formats.scans import Scan, open_scan, readable
from prostaray.data.names import collision_key, stem
from prostaray.data.structures import is_zone
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.progress import listed

MODALITIES = ("MR", "US")
PLAUSIBLE_GLAND_ML = (3, 500)


class Demands(Protocol):
    """What a method asks of its training cases."""

    @property
    def modalities(self) -> tuple[str, ...]:
        """DICOM's names for what it can be trained on."""

    @property
    def needs_volumes(self) -> bool:
        """Whether every case must be a whole scan with a gland in it."""


@dataclass
class CaseFacts:
    """What reading a case showed, without its voxels."""

    image_digest: str | None = None
    mask_digest: str | None = None
    modality: str | None = None
    series: str | None = None  # the description of the DICOM series that was read
    shape: tuple[int, ...] | None = None  # in array order, as the spacing is
    spacing_mm: tuple[float, ...] | None = None  # without the slice step where that is unknown
    plane: str | None = None
    is_t2: bool = False  # by its DICOM header
    is_blank: bool = False
    mask_origin: str = ""  # the file and the structures that were taken, in words
    structures: tuple[str, ...] = ()
    mask_by: Author = "other"
    channels: dict[str, int] = field(default_factory=dict)  # the further ones that were read, with their numbers
    first_channel: int = 0
    channel_digests: dict[str, str] = field(default_factory=dict)
    structure_digests: dict[str, str] = field(default_factory=dict)  # of the further ones that are labelled
    overlaps: Overlaps = field(default_factory=dict)
    unused_channels: tuple[str, ...] = ()
    unused_structures: tuple[str, ...] = ()
    gland_voxels: int | None = None
    gland_ml: float | None = None
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Inspection:
    """A case's scan and mask, as far as they could be read, and its facts."""

    image: Image | None
    mask: Image | None
    facts: CaseFacts


@dataclass(frozen=True)
class Findings:
    """What is wrong with a data set. Errors stop training; warnings do not."""

    errors: list[str]
    warnings: list[str]


def inspect_case(case: Case, method: Demands | None) -> Inspection:
    """Decode a case's files once. Without a method, what only one of them would refuse is a warning."""
    facts, image, mask = CaseFacts(), None, None
    try:
        scan = open_scan(case)
        _inspect_scan(case, scan, method, facts)
        if case.reviewed_digest not in ("", facts.image_digest):
            raise InputError(f"{case.image} is not the scan that was reviewed. Restore it, or reject the case.")
        image = scan.image
    except InputError as error:
        facts.errors.append(str(error))
    try:
        if image is not None:
            reference = open_reference(case, image.grid)
            mask, facts.mask_origin, facts.mask_by = reference.image, reference.origin, reference.drawn_by
            facts.structures = reference.structures or tuple(filter(None, (case.structure or "").split(",")))
            _inspect_mask(case, mask, method, facts)
            _inspect_structures(case, reference, facts)
        elif case.mask is not None:
            with readable(case.mask):
                pass
    except InputError as error:
        facts.errors.append(str(error))
    return Inspection(image, mask, facts)


def inspect_scan(case: Case) -> CaseFacts:
    """Reads a case that needs no mask."""
    facts = CaseFacts()
    try:
        _inspect_scan(case, open_scan(case), None, facts)
    except InputError as error:
        facts.errors.append(str(error))
    return facts


def check_cases(cases: Sequence[Case], facts: Sequence[CaseFacts], method: Demands | None) -> Findings:
    """Collects each case's problems, and looks for leakage and gaps between the cases."""
    pairs = list(zip(cases, facts, strict=True))
    errors = [f"{case.name}: {error}" for case, known in pairs for error in known.errors]
    warnings = [f"{case.name}: {warning}" for case, known in pairs for warning in known.warnings]
    errors += _divided_subjects(cases)
    errors += _uneven_channels_and_structures(cases, facts)
    by_name = {case.name: known for case, known in pairs}
    for twins in _groups(cases, lambda case: None if by_name[case.name].is_blank else by_name[case.name].image_digest):
        named = " and ".join(f"{case.name} ({case.image})" for case in twins)
        if len({case.subject for case in twins}) > 1:
            errors.append(f"Leakage: {named} are the same image under different subjects. Keep only one of them.")
        elif len(twins) > 1:
            warnings.append(f"{named} are the same image, which will count more than once. Keep only one of them.")
    for sweep in sweeps(cases):
        errors += [
            f"{' and '.join(case.name for case in same)}: subject {same[0].subject} has several images at position "
            f"{same[0].position_mm:g} mm. Correct the `position` column."
            for same in _groups(sweep, lambda case: case.position_mm)
            if len(same) > 1
        ]
        areas = [by_name[case.name].gland_voxels for case in sweep]
        warnings += [
            f"{sweep[index].name}: {sweep[index].mask} is unlabelled, between labelled slices of its sweep. Contour it."
            for index in _gaps(np.array([bool(area) for area in areas]))
            if areas[index] == 0
        ]
    if not _needs_volumes(method) and pairs and all(known.gland_voxels == 0 for known in facts):
        errors.append("Every mask is empty. Check the mask files, and --labels or --structure.")
    return Findings(errors, warnings)


def volume_problem(case: Case, grid: Grid) -> str | None:
    """Why this scan is no measurable volume, or None if it is one."""
    if min(grid.shape) == 1:
        return (
            f"{case.image} is a single slice, and the MR method needs a volume. Give the whole scan; "
            "2D images are for the ultrasound method (`train trus`)."
        )
    if not grid.slice_step_known:
        return f"{case.image} does not state the step between its slices. Give --spacing-mm X,Y,Z."
    return None


def _inspect_scan(case: Case, scan: Scan, method: Demands | None, facts: CaseFacts) -> None:
    image, grid = scan.image, scan.image.grid
    facts.image_digest, facts.modality, facts.shape = image.digest(), scan.modality, tuple(grid.shape)
    facts.series = scan.series.label if scan.series else None
    facts.channels, facts.channel_digests = {one.name: one.index for one in scan.channels}, image.layer_digests()
    numbered = re.search(r"_(\d{4})$", stem(case.image.name))
    facts.first_channel = case.channel or (int(numbered[1]) if numbered and scan.channels else 0)
    facts.unused_channels = scan.unused_channels
    facts.plane, facts.is_t2 = grid.plane, bool(scan.series and scan.series.is_t2)
    facts.spacing_mm = tuple(grid.spacing_mm[0 if grid.slice_step_known else 1 :].tolist())
    facts.is_blank = bool(image.voxels.min() == image.voxels.max())
    if facts.is_blank:
        problems = facts.errors if _needs_volumes(method) else facts.warnings
        problems.append(f"{case.image} has the same value everywhere. Export it again, or leave it out.")
    allowed = method.modalities if method else MODALITIES
    if scan.modality is not None and scan.modality not in allowed:
        facts.errors.append(f"{case.image} is {scan.modality}, not {' or '.join(allowed)}. Leave it out.")
    if _needs_volumes(method) and (problem := volume_problem(case, grid)):
        facts.errors.append(problem)
    elif method is None and min(grid.shape) == 2:
        facts.warnings.append(f"{case.image} has only two slices, and the MR method needs three. Give the whole scan.")


def _inspect_mask(case: Case, mask: Image, method: Demands | None, facts: CaseFacts) -> None:
    facts.mask_digest, facts.gland_voxels = mask.digest(), int(np.count_nonzero(mask.voxels))
    if facts.mask_by == "model" and not case.reviewed_digest:
        facts.warnings.append(
            f"The mask {case.mask} is prostaray's own unreviewed output, and says nothing new to a model."
        )
    if mask.grid.voxel_ml is not None:
        facts.gland_ml = facts.gland_voxels * mask.grid.voxel_ml
    if not facts.gland_voxels:
        if _needs_volumes(method) or len(mask.voxels) > 1:
            problems = facts.errors if _needs_volumes(method) else facts.warnings
            problems.append(f"The mask {case.mask} is empty. Check --labels or --structure, or leave the case out.")
        return
    if mask.voxels.all():
        facts.errors.append(f"The mask {case.mask} covers the whole image. Its background must be 0.")
    elif facts.gland_ml and not PLAUSIBLE_GLAND_ML[0] <= facts.gland_ml <= PLAUSIBLE_GLAND_ML[1]:
        facts.warnings.append(
            f"The mask {case.mask} holds {facts.gland_ml:.1f} ml, an unlikely prostate. Check its spacing and labels."
        )
    # Whichever axis the slices were drawn along, a skipped one parts the gland.
    for axis, others in enumerate([(1, 2), (0, 2), (0, 1)] if len(mask.voxels) > 1 else []):
        if gaps := _gaps(np.asarray(mask.voxels.any(axis=others))):
            facts.warnings.append(
                f"The mask {case.mask} has unlabelled slices inside the gland: {', '.join(map(str, gaps))} (along "
                f"{'zyx'[axis]}, from 0). Contour or interpolate them, or remove stray voxels beyond them."
            )
            break


def _inspect_structures(case: Case, reference: Mask, facts: CaseFacts) -> None:
    mask = reference.image
    facts.structure_digests, facts.overlaps = mask.layer_digests(), overlaps_of(mask)
    facts.unused_structures = reference.unused
    if zones := [name for name in reference.unused if is_zone(name)]:  # wrong zones often mean a wrong gland too
        with suppress(InputError):
            others = open_reference(replace(case, learn=tuple(dict.fromkeys(zones).items())), mask.grid).image.layers
            mask = replace(mask, layers={**mask.layers, **others})
    if suspect := list(suspect_labels(mask)):
        facts.warnings.append(f"Its labels look wrong: {'; '.join(suspect)}. Correct them, or leave them unlabelled.")


def _needs_volumes(method: Demands | None) -> bool:
    return bool(method and method.needs_volumes)


def _gaps(labelled: np.ndarray) -> list[int]:
    inside = np.maximum.accumulate(labelled) & np.maximum.accumulate(labelled[::-1])[::-1]
    return np.flatnonzero(inside & ~labelled).tolist()


def _groups(cases: Iterable[Case], key: Callable[[Case], Hashable]) -> list[list[Case]]:
    groups = defaultdict(list)
    for case in cases:
        if (value := key(case)) is not None:
            groups[value].append(case)
    return list(groups.values())


def unused(facts: Sequence[CaseFacts]) -> dict[str, str]:
    """The channels and structures that the cases have and that are not read, each with its number of cases."""
    counts = {
        "channels": Counter(name for known in facts for name in known.unused_channels),
        "structures": Counter(name for known in facts for name in known.unused_structures),
    }
    return {kind: listed(f"{name} ({count})" for name, count in own.items()) for kind, own in counts.items() if own}


def _uneven_channels_and_structures(cases: Sequence[Case], facts: Sequence[CaseFacts]) -> Iterator[str]:
    read = [(case, known) for case, known in zip(cases, facts, strict=True) if not known.errors]
    channels = dict.fromkeys(name for _, known in read for name in known.channels)
    for case, known in read:
        if lacking := [name for name in channels if name not in known.channels]:
            yield f"{case.name}: {case.image} lacks {lacking[0]}, a channel of other cases. Add it, or use --channel."
    asked = dict.fromkeys(name for case in cases if isinstance(case.learn, tuple) for name, _ in case.learn)
    for name in asked if read else ():
        if not any(known.overlaps.get((name, name)) for _, known in read):
            held = unused(facts).get("structures", "none")
            yield f"No case has any voxel of {name}; the others are: {held}. Give its value, as in --learn {name}=2."


def _divided_subjects(cases: Sequence[Case]) -> Iterator[str]:
    for own in _groups(cases, lambda case: case.subject):
        for column in ("split", "fold"):
            parts = _groups(own, attrgetter(column))
            if len(parts) > 1:
                named = " and ".join(f"{getattr(part[0], column)} ({part[0].name})" for part in parts)
                yield (
                    f"Leakage: subject {own[0].subject} is in more than one {column}: {named}. "
                    f"Give all its rows the same `{column}`."
                )
    for alike in _groups(cases, lambda case: collision_key(case.subject)):
        if len(spellings := sorted({case.subject for case in alike})) > 1:
            yield f"Leakage: the subjects {' and '.join(spellings)} differ only in letter case. Spell them alike."
