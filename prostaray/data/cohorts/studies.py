"""Make cases of a folder of DICOM studies. Their names come from the user's folders, never from a header."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace

from prostaray.data.cases import Case
from prostaray.data.cohorts.study_names import path_name, study_name
from prostaray.data.formats.dicom.files import Instance
from prostaray.data.formats.dicom.labels import belongs_to, is_own_output, structure_names
from prostaray.data.formats.dicom.series import (
    LABEL_MODALITIES,
    RULES,
    Series,
    channels_in,
    choose_series,
    files_of,
    instances_in,
    sort_into_series,
)
from prostaray.data.names import MAX_NAME_BYTES, collision_key, common_folder, is_within, relative_path
from prostaray.data.options import ReadOptions
from prostaray.data.structures import choose_structures
from prostaray.errors import InputError
from prostaray.storage.hashes import digest
from prostaray.storage.location import Location


def study_cases(folder: Location, files: list[Location], options: ReadOptions, with_masks: bool = True) -> list[Case]:
    """A case for each study, or for each image of an ultrasound study.

    Where no series can be chosen the case keeps them all, so that reading it gives the error and the others go on.
    """
    found, unreadable = sort_into_series(files)
    studies = defaultdict(list)
    for series in found:
        studies[series.study_uid].append(series)
    unreadable_in = defaultdict(list)
    for file in unreadable:
        unreadable_in[file if _stands_alone(file) else file.parent].append(file)
    drafts = []
    for study in studies.values():
        images = [series for series in study if series.is_image]
        for group in _groups(images, options.series):
            own = [file for series in group for file in series.files]
            named_by_file = len(own) == 1 and (group[0].modality == "US" or own[0].parent == folder)
            place = own[0] if named_by_file else common_folder(file for series in images for file in series.files)
            if not named_by_file:
                own += [file for parent in {file.parent for file in own} for file in unreadable_in.get(parent, [])]
            masks = _label_files(study, group[0], options) if with_masks and len(group) == 1 else []
            name, by_path = study_name(place, folder, group[0].patient), path_name(place, folder)
            case = Case(name, "", place, path_name=by_path, dicom_files=tuple(own), mask_is_named=False)
            case = replace(case, is_chosen=len(group) == 1 and len(own) == len(group[0].files))
            case = replace(case, listed_channels=channels_in(images, group[0]))
            if with_masks and len(group) == 1 and not masks:
                case = replace(case, foreign_masks=tuple(labels.location for labels in _drawn_by_others(study)))
            drafts.append((replace(case, mask=masks[0], rival_masks=tuple(masks[1:])) if masks else case, group[0]))
    cases = _with_subjects(drafts)
    # A study of nothing but unreadable files must not pass as if it had not been there.
    series_folders = {file.parent for series in found if series.is_image for file in series.files}
    for place, broken in unreadable_in.items():
        in_a_study = any(is_within(place, case.image) and case.image != folder for case in cases)
        if place == broken[0] or not (place in series_folders or in_a_study):
            name = (relative_path(broken[0], folder) or broken[0].name).replace("/", "_")
            cases.append(Case(name, name, broken[0]))
    return cases


def patient_of(case: Case) -> str:
    """The Patient ID in the case's DICOM, to compare with other cases'. Empty if there is none."""
    with suppress(InputError):
        for instance in instances_in(files_of(case), {}):
            return Series.of(instance).patient
    return ""


def _stands_alone(file: Location) -> bool:
    return file.is_broken_link() or file.name.lower().endswith(".zip")


def _groups(images: list[Series], pattern: str | None) -> list[list[Series]]:
    is_any = not pattern or pattern.casefold() in RULES
    ultrasound = [series for series in images if series.modality == "US" and (is_any or series.matches(pattern or ""))]
    if ultrasound and not any(series.modality == "MR" for series in images):
        return [[series] for series in ultrasound]
    with suppress(InputError):
        return [[choose_series(images, pattern, "")]] if images else []
    return [images]


def _label_files(study: list[Series], scan: Series, options: ReadOptions) -> list[Location]:
    """Those drawn on this scan; of several, those that have the gland."""
    drawn = []
    for labels in _drawn_by_others(study):
        with suppress(InputError):
            drawn += [labels] if belongs_to(labels, scan) else []
    with_gland = [labels for labels in drawn if options.labels is None and _has_gland(labels, options.structure)]
    return [labels.location for labels in with_gland or drawn]


def _drawn_by_others(study: list[Series]) -> list[Instance]:
    """The study's SEG and RTSTRUCT files, without our own unreviewed output."""
    drawn = []
    for labels in (series.first for series in study if series.modality in LABEL_MODALITIES):
        with suppress(InputError):
            drawn += [] if is_own_output(labels) else [labels]
    return drawn


def _has_gland(labels: Instance, structure: str | None) -> bool:
    try:
        return bool(choose_structures(structure_names(labels), structure, ""))
    except InputError:
        return False


def _with_subjects(drafts: list[tuple[Case, Series]]) -> list[Case]:
    """Names made unique, and each patient's studies under one subject, named after the first."""
    by_path = _distinct([case.path_name for case, _ in drafts], drafts)
    places = Counter(name for name, _ in {(collision_key(case.name), case.image) for case, _ in drafts})
    names = _distinct(
        [case.name if places[collision_key(case.name)] == 1 else case.path_name for case, _ in drafts], drafts
    )
    subjects: dict[str, str] = {}
    return [
        replace(case, name=name, path_name=path, subject=subjects.setdefault(series.patient, name))
        for (case, series), name, path in zip(drafts, names, by_path, strict=True)
    ]


def _distinct(names: list[str], drafts: list[tuple[Case, Series]]) -> list[str]:
    counts = Counter(map(collision_key, names))
    return [
        name
        if counts[collision_key(name)] == 1 and len(name.encode()) <= MAX_NAME_BYTES
        else f"{name[: MAX_NAME_BYTES // 5]}-{digest(f'{series.study_uid}{name}'.encode())[:8]}"
        for name, (_, series) in zip(names, drafts, strict=True)
    ]
