"""The scans that the arguments of `segment` stand for: files, folders, DICOM studies and case tables."""

from collections.abc import Callable, Sequence

from prostaray.data import names
from prostaray.data.cases import Case
from prostaray.data.cohorts.datasets import case_table, find_cases, is_described
from prostaray.data.cohorts.layouts import described_cases
from prostaray.data.cohorts.repeats import with_every_series
from prostaray.data.options import ReadOptions
from prostaray.errors import InputError
from prostaray.storage.location import Location

IMAGE_FOLDERS = ("imagesTr", "imagesTs")
FindStudies = Callable[[Location, list[Location], ReadOptions], list[Case]]


def find_scans(
    inputs: Sequence[Location],
    options: ReadOptions,
    volumes_only: bool,
    is_output: Callable[[Location], object],
    studies_in: FindStudies | None = None,
) -> tuple[list[Case], list[Location]]:
    """The scans, and the files in the folders that are passed over as masks, previews or no images at all.

    An input that is missing, or is no image, is still a case: it fails when read, and the rest go on.
    """
    cases, slices, passed_over = [], [], []
    for location in dict.fromkeys(inputs):
        if case_table(location):
            listed, problems = find_cases(location, options)
            if problems:
                raise InputError("\n".join(problems))
            cases += listed
        elif location.is_folder():
            found, others = _in_folder(location, options, volumes_only, is_output, studies_in or studies_among)
            cases += found or [_loose(location)]
            passed_over += others
        elif location.exists() and location.name.lower().endswith(".zip"):
            cases += studies_among(location.parent, [location], options) or [_loose(location)]
        elif location.exists() and not names.is_raster(location) and _is_dicom(location):
            slices.append(location)
        else:
            cases.append(_loose(location))
    if slices:
        # A shell expands `series/*.dcm` into the slices of one scan.
        cases += studies_among(names.common_folder(slices), slices, options) or map(_loose, slices)
    unique = {(case.name, case.image): options.applied_to(case) for case in reversed(cases)}
    return [own for case in reversed(unique.values()) for own in with_every_series(case)], passed_over


def without_further_channels(cases: Sequence[Case], first: int) -> list[Case]:
    """Of loose files NAME_0000, NAME_0001 and so on, only the first channel's is a case."""
    images = {case.image for case in cases}
    return [
        case for case in cases if (own := names.numbered_file(case.image, first)) == case.image or own not in images
    ]


def _loose(file: Location) -> Case:
    return Case(names.case_name(file.name), str(file), file)


def _in_folder(
    folder: Location,
    options: ReadOptions,
    volumes_only: bool,
    is_output: Callable[[Location], object],
    studies_in: FindStudies,
) -> tuple[list[Case], list[Location]]:
    if is_described(folder):
        return [case for images in IMAGE_FOLDERS for case in described_cases(folder, options, images)], []
    if folder.name in IMAGE_FOLDERS and is_described(folder.parent):
        return described_cases(folder.parent, options, folder.name), []
    files = [file for file in names.visible_files(folder) if not file.name.lower().endswith(names.COMPANIONS)]
    rasters = [file for file in files if names.is_raster(file) and not is_output(file)]
    others = [file for file in files if not names.is_raster(file)]
    studies = studies_in(folder, others, options) if others else []
    scans = [file for file in rasters if not names.is_named_as_mask(file)]
    volumes = [file for file in scans if not names.is_picture(file)]
    if volumes_only and (studies or volumes):
        scans = volumes  # beside them, pictures are a viewer's previews
    taken = {place for case in studies for file in (case.image, *case.dicom_files) for place in (file, file.parent)}
    in_studies = {case.image for case in studies} - {folder}
    strays = [
        file for file in others if file not in taken and not (_is_beside_series(file, in_studies) or _is_dicom(file))
    ]
    # These may well be scans, so each gets its row and its error.
    scans += [file for file in strays if names.suffix(file.name, (*names.UNREAD_FORMATS, ".img", ".zip"))]
    return [*map(_loose, scans), *studies], sorted({*rasters, *strays} - {*scans})


def _is_beside_series(file: Location, studies: set[Location]) -> bool:
    """A study's other series have most of a cohort's files, which need not all be opened again."""
    is_named = names.suffix(file.name, (*names.UNREAD_FORMATS, ".img", ".zip"))
    return not is_named and not studies.isdisjoint((file.parent, file.parent.parent, file.parent.parent.parent))


def _is_dicom(file: Location) -> bool:
    from prostaray.data.formats.dicom.files import is_dicom

    try:
        return is_dicom(file)
    except InputError:
        return True  # reading it as DICOM will say what is wrong


def studies_among(folder: Location, files: list[Location], options: ReadOptions) -> list[Case]:
    """A case for each DICOM study."""
    from prostaray.data.cohorts.studies import study_cases

    return study_cases(folder, files, options, with_masks=False)
