"""Turn DATA, a case table or a folder in a known layout, into cases. No voxel is read here."""

from collections import defaultdict

from prostaray.data import names
from prostaray.data.cases import Case
from prostaray.data.cohorts import layouts
from prostaray.data.cohorts.case_tables import read_case_table
from prostaray.data.cohorts.subjects import with_subjects
from prostaray.data.formats.scans import readable
from prostaray.data.options import ReadOptions
from prostaray.errors import InputError
from prostaray.storage.location import Location

TABLE_NAMES = ("cases.csv", "cases.parquet", "cases.xlsx")


def read_cases(data: str, options: ReadOptions = ReadOptions()) -> list[Case]:
    """Returns the cases of a table or folder, or raises all its problems."""
    cases, problems = find_cases(Location.parse(data), options)
    if problems:
        raise InputError("\n".join(problems))
    return cases


def find_cases(data: Location, options: ReadOptions) -> tuple[list[Case], list[str]]:
    """The cases that can be made out, and what is wrong with the rest."""
    with readable(data):
        if table := case_table(data):
            cases, problems = read_case_table(table)
        elif data.is_folder():
            cases, problems = _folder_cases(data, options), []
        else:
            raise InputError(f"{data} is not a case table or a folder. Save the table as CSV UTF-8, .xlsx or Parquet.")
    if not cases and not problems:
        raise InputError(
            f"{data} holds no cases. Give a case table with the columns case, subject, image and mask, or a folder "
            "laid out as PROMISE12, the Decathlon or nnU-Net raw, or of DICOM studies."
        )
    return [options.applied_to(case) for case in with_subjects(cases)], problems + _name_problems(cases)


def is_data_set(data: Location) -> bool:
    """Whether it says which files are scans and which are masks, as a folder of loose files does not."""
    if case_table(data) or is_described(data):
        return True
    files = names.visible_files(data) if data.is_folder() else []
    kinds = {names.is_named_as_mask(file) for file in files if names.is_raster(file)}
    return len(kinds) == 2 or (bool(files) and not kinds)


def is_described(folder: Location) -> bool:
    """Whether the folder has a dataset.json, as the Decathlon and nnU-Net do."""
    return folder.is_folder() and (folder / layouts.DESCRIPTION).exists() and (folder / "imagesTr").exists()


def mask_case(mask: Location, options: ReadOptions = ReadOptions()) -> Case:
    """A mask that comes without a scan, and stands in for it."""
    name = names.case_name(mask.name)
    return options.applied_to(Case(name, name, mask, mask))


def mask_files(folder: Location) -> dict[str, list[Location]]:
    """The image files in and below a folder that may be masks, by case name."""
    with readable(folder):
        files = [file for file in names.visible_files(folder) if names.is_raster(file)]
    groups = defaultdict(list)
    for file in files:
        if not names.is_named_as_map(file):
            groups[names.case_name(file.name)].append(file)
    return groups


def find_masks(folder: Location, options: ReadOptions = ReadOptions()) -> dict[str, Case]:
    """The loose mask files in and below a folder, by case name. Beside NAME_segmentation, NAME is taken for a scan."""
    masks = {}
    for name, group in mask_files(folder).items():
        first, *others = [*filter(names.is_named_as_mask, group)] or group
        if others:
            raise InputError(f"{first} and {others[0]} are both masks of case {name}. Remove or rename one.")
        masks[name] = mask_case(first, options)
    return masks


def case_table(data: Location) -> Location | None:
    """The case table that `data` is or holds, if any."""
    if data.is_folder():
        return next((data / name for name in TABLE_NAMES if (data / name).exists()), None)
    return data if names.suffix(data.name, names.TABLE_SUFFIXES) else None


def _folder_cases(folder: Location, options: ReadOptions) -> list[Case]:
    if is_described(folder):
        return layouts.with_nnunet_folds(layouts.described_cases(folder, options), folder)
    files = names.visible_files(folder)
    rasters = [file for file in files if names.is_raster(file)]
    if any(names.is_named_as_mask(file) for file in rasters):
        # Beside medical images, pictures are previews.
        return layouts.paired_cases(folder, [file for file in rasters if not names.is_picture(file)] or rasters)
    from prostaray.data.cohorts.studies import study_cases

    return study_cases(folder, files, options) or layouts.paired_cases(folder, rasters)


def _name_problems(cases: list[Case]) -> list[str]:
    problems = []
    seen: dict[str, Case] = {}
    for case in cases:
        if not names.is_safe_name(case.name):
            problems.append(
                f"The case name {case.name!r} cannot be a file name. Use at most {names.MAX_NAME_BYTES} letters, "
                "no slash and no leading dot."
            )
        elif (first := seen.setdefault(names.collision_key(case.name), case)) is not case:
            problems.append(
                f"{case.name}: the name is used twice, for {first.image} and {case.image}. "
                "Give each case a name that differs by more than letter case."
            )
    return problems
