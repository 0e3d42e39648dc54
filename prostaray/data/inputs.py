"""The scans that the arguments of `segment` stand for: files, folders, DICOM studies and case tables."""

from collections.abc import Sequence

from prostaray.data import names
from prostaray.data.cases import Case, Method
from prostaray.data.datasets import case_table, find_cases, is_described
from prostaray.data.layouts import described_cases
from prostaray.data.options import ReadOptions
from prostaray.data.receipts import has_receipt
from prostaray.data.storage import Location
from prostaray.errors import InputError

IMAGE_FOLDERS = ("imagesTr", "imagesTs")


def find_scans(inputs: Sequence[Location], options: ReadOptions, method: Method) -> list[Case]:
    """An input that is missing, or is no image, is still a case: it fails when read, and the rest go on."""
    cases, slices = [], []
    for location in dict.fromkeys(inputs):
        if case_table(location):
            listed, problems = find_cases(location, options)
            if problems:
                raise InputError("\n".join(problems))
            cases += listed
        elif location.is_folder():
            cases += _in_folder(location, options, method) or [_loose(location)]
        elif location.exists() and not names.is_raster(location) and _is_dicom(location):
            slices.append(location)
        else:
            cases.append(_loose(location))
    if slices:
        # A shell expands `series/*.dcm` into the slices of one scan.
        cases += _studies(names.common_folder(slices), slices, options) or map(_loose, slices)
    unique = {(case.name, case.image): options.applied_to(case) for case in reversed(cases)}
    return list(unique.values())[::-1]


def _loose(file: Location) -> Case:
    return Case(names.case_name(file.name), str(file), file)


def _in_folder(folder: Location, options: ReadOptions, method: Method) -> list[Case]:
    if is_described(folder):
        return [case for images in IMAGE_FOLDERS for case in described_cases(folder, options, images)]
    if folder.name in IMAGE_FOLDERS and is_described(folder.parent):
        return described_cases(folder.parent, options, folder.name)
    files = names.visible_files(folder)
    others = [file for file in files if not names.is_raster(file) and not file.name.lower().endswith(names.COMPANIONS)]
    studies = _studies(folder, others, options) if others else []
    scans = [
        file for file in files if names.is_raster(file) and not (names.is_named_as_mask(file) or has_receipt(file))
    ]
    volumes = [file for file in scans if not names.is_picture(file)]
    if method == "mr" and (studies or volumes):
        scans = volumes  # beside them, pictures are a viewer's previews
    return [*map(_loose, scans), *studies]


def _is_dicom(file: Location) -> bool:
    from prostaray.data.dicom.files import is_dicom

    return is_dicom(file)


def _studies(folder: Location, files: list[Location], options: ReadOptions) -> list[Case]:
    from prostaray.data.dicom.studies import study_cases

    return study_cases(folder, files, options, with_masks=False)
