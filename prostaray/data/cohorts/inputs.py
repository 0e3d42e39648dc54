"""The scans that the arguments of `segment` stand for: files, folders, DICOM studies and case tables."""

from collections.abc import Callable, Sequence

from prostaray.data import names
from prostaray.data.cases import Case
from prostaray.data.cohorts.datasets import case_table, find_cases, is_described
from prostaray.data.cohorts.layouts import described_cases
from prostaray.data.options import ReadOptions
from prostaray.errors import InputError
from prostaray.storage.location import Location

IMAGE_FOLDERS = ("imagesTr", "imagesTs")


def find_scans(
    inputs: Sequence[Location], options: ReadOptions, volumes_only: bool, is_output: Callable[[Location], object]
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
            found, others = _in_folder(location, options, volumes_only, is_output)
            cases += found or [_loose(location)]
            passed_over += others
        elif location.exists() and location.name.lower().endswith(".zip"):
            cases += _studies(location.parent, [location], options) or [_loose(location)]
        elif location.exists() and not names.is_raster(location) and _is_dicom(location):
            slices.append(location)
        else:
            cases.append(_loose(location))
    if slices:
        # A shell expands `series/*.dcm` into the slices of one scan.
        cases += _studies(names.common_folder(slices), slices, options) or map(_loose, slices)
    unique = {(case.name, case.image): options.applied_to(case) for case in reversed(cases)}
    return list(unique.values())[::-1], passed_over


def without_further_channels(cases: Sequence[Case], first: int) -> list[Case]:
    """Of loose files NAME_0000, NAME_0001 and so on, only the first channel's is a case."""
    images = {case.image for case in cases}
    return [
        case for case in cases if (own := names.numbered_file(case.image, first)) == case.image or own not in images
    ]


def _loose(file: Location) -> Case:
    return Case(names.case_name(file.name), str(file), file)


def _in_folder(
    folder: Location, options: ReadOptions, volumes_only: bool, is_output: Callable[[Location], object]
) -> tuple[list[Case], list[Location]]:
    if is_described(folder):
        return [case for images in IMAGE_FOLDERS for case in described_cases(folder, options, images)], []
    if folder.name in IMAGE_FOLDERS and is_described(folder.parent):
        return described_cases(folder.parent, options, folder.name), []
    files = [file for file in names.visible_files(folder) if not file.name.lower().endswith(names.COMPANIONS)]
    rasters = [file for file in files if names.is_raster(file) and not is_output(file)]
    others = [file for file in files if not names.is_raster(file)]
    studies = _studies(folder, others, options) if others else []
    scans = [file for file in rasters if not names.is_named_as_mask(file)]
    volumes = [file for file in scans if not names.is_picture(file)]
    if volumes_only and (studies or volumes):
        scans = volumes  # beside them, pictures are a viewer's previews
    taken = {place for case in studies for file in (case.image, *case.dicom_files) for place in (file, file.parent)}
    strays = [file for file in others if file not in taken and not _is_dicom(file)]
    # These may well be scans, so each gets its row and its error.
    scans += [file for file in strays if names.suffix(file.name, (*names.UNREAD_FORMATS, ".img", ".zip"))]
    return [*map(_loose, scans), *studies], sorted({*rasters, *strays} - {*scans})


def _is_dicom(file: Location) -> bool:
    from prostaray.data.formats.dicom.files import is_dicom

    try:
        return is_dicom(file)
    except InputError:
        return True  # reading it as DICOM will say what is wrong


def _studies(folder: Location, files: list[Location], options: ReadOptions) -> list[Case]:
    from prostaray.data.cohorts.studies import study_cases

    return study_cases(folder, files, options, with_masks=False)
