"""Make cases of a folder of DICOM studies. Their names come from the user's folders, never from a header."""

import hashlib
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace

from prostaray.data.cases import Case
from prostaray.data.dicom.files import parsing
from prostaray.data.dicom.labels import belongs_to, structure_names
from prostaray.data.dicom.series import LABEL_MODALITIES, Series, choose_series, sort_into_series
from prostaray.data.names import MAX_NAME_BYTES, collision_key, common_folder, is_within, relative_path, stem
from prostaray.data.options import ReadOptions
from prostaray.data.storage import Location
from prostaray.data.structures import choose_structures
from prostaray.errors import InputError


def study_cases(folder: Location, files: list[Location], options: ReadOptions, with_masks: bool = True) -> list[Case]:
    """A case for each study, or for each image of an ultrasound study.

    Where no series can be chosen the case keeps them all, so that reading it gives the error and the others go on.
    """
    found, damaged = sort_into_series(files)
    studies = defaultdict(list)
    for series in found:
        studies[series.header.get("StudyInstanceUID")].append(series)
    damaged_in = defaultdict(list)
    for file in damaged:
        damaged_in[file.parent].append(file)
    drafts = []
    for study in studies.values():
        images = [series for series in study if series.is_image]
        for group in _groups(images, options.series):
            own = [file for series in group for file in series.files]
            named_by_file = len(own) == 1 and (group[0].modality == "US" or own[0].parent == folder)
            place = own[0] if named_by_file else common_folder(file for series in images for file in series.files)
            own += [
                file for parent in {file.parent for file in own} for file in damaged_in[parent] if not named_by_file
            ]
            masks = _label_files(study, group[0], options.structure) if with_masks and len(group) == 1 else []
            name = (stem(relative_path(place, folder)) or stem(place.name)).replace("/", "_")
            case = Case(name, "", place, dicom_files=tuple(own))
            drafts.append((replace(case, mask=masks[0], rival_masks=tuple(masks[1:])) if masks else case, group[0]))
    cases = _with_subjects(drafts)
    # A study of nothing but damaged files must not pass as if it had not been there.
    for parent, broken in damaged_in.items():
        if broken and not any(is_within(parent, case.image) for case in cases):
            name = relative_path(broken[0], folder).replace("/", "_")
            cases.append(Case(name, name, broken[0]))
    return cases


def _groups(images: list[Series], pattern: str | None) -> list[list[Series]]:
    ultrasound = [series for series in images if series.modality == "US" and (not pattern or series.matches(pattern))]
    if ultrasound and not any(series.modality == "MR" for series in images):
        return [[series] for series in ultrasound]
    with suppress(InputError):
        return [[choose_series(images, pattern, "")]] if images else []
    return [images]


def _label_files(study: list[Series], scan: Series, structure: str | None) -> list[Location]:
    """Those drawn on this scan; of several, those that have the gland."""
    drawn, with_gland = [], []
    for labels in study:
        with suppress(InputError), parsing(labels.files[0]):
            if labels.modality in LABEL_MODALITIES and belongs_to(labels.header, scan):
                drawn.append(labels.files[0])
                names = structure_names(labels.header)
                if choose_structures(names, structure or "Prostate", ""):
                    with_gland.append(labels.files[0])
    return with_gland or drawn


def _with_subjects(drafts: list[tuple[Case, Series]]) -> list[Case]:
    """Names made unique, and each patient's studies under one subject, named after the first."""
    counts = Counter(collision_key(case.name) for case, _ in drafts)
    subjects: dict[str, str] = {}
    cases = []
    for case, series in drafts:
        name = case.name
        if counts[collision_key(name)] > 1 or len(name.encode()) > MAX_NAME_BYTES:
            tag = hashlib.sha256(f"{series.header.get('StudyInstanceUID')}{name}".encode()).hexdigest()[:8]
            name = f"{name[: MAX_NAME_BYTES // 5]}-{tag}"
        patient = str(series.header.get("PatientID") or series.header.get("StudyInstanceUID"))
        cases.append(replace(case, name=name, subject=subjects.setdefault(patient, name)))
    return cases
