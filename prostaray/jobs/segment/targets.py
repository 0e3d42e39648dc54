"""Which files `segment` will write for each scan. Whatever can be refused by name alone is refused here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from prostaray.data import names
from prostaray.data.cases import Case
from prostaray.data.formats.images.writing import MASK_SUFFIXES
from prostaray.errors import InputError
from prostaray.runs.results.records import Slot
from prostaray.runs.stored import kind_of
from prostaray.storage.location import Location

FORMATS = {
    "nifti": ".nii.gz",
    "nrrd": ".nrrd",
    "mha": ".mha",
    "png": ".png",
    "tiff": ".tif",
    "rtstruct": ".rtstruct.dcm",
    "seg": ".seg.dcm",
    "stl": ".stl",
    "ply": ".ply",
    "vtk": ".vtk",
    "csv": ".contours.csv",
}
DICOM_KINDS = (FORMATS["rtstruct"], FORMATS["seg"])
FILE_SUFFIXES = (*MASK_SUFFIXES, *FORMATS.values(), ".dcm", ".csv")
UNWRITTEN_SUFFIXES = (".jpg", ".jpeg", ".gz", ".img", ".hdr", ".raw", ".obj", ".vtp", ".npy", ".npz", ".json", ".zip")


@dataclass(frozen=True)
class Target:
    """A scan, and the files to write for it."""

    case: Case
    folder: Location
    files: dict[str, str]  # each file's name, with its kind: a suffix of FORMATS or MASK_SUFFIXES, or a map's ending
    named_by_user: bool = False

    @property
    def first(self) -> Location:
        """Its main output."""
        return self.folder / next(iter(self.files))

    @property
    def key(self) -> tuple[str, str]:
        """Tells its scan from others: studies that share a folder share an input, and differ by case."""
        return str(self.case.image), self.case.name

    @property
    def slot(self) -> Slot:
        """Where its record is kept."""
        return Slot(self.folder, self.first.name)

    @property
    def locations(self) -> list[Location]:
        """All its outputs."""
        return [self.folder / name for name in self.files]


def parse_formats(formats: Sequence[str]) -> list[str]:
    """The suffixes of the named formats."""
    chosen = [name.lower() for name in formats]
    if unknown := [name for name in chosen if name not in FORMATS]:
        raise InputError(f"'{unknown[0]}' is not a format. Give --format one of {', '.join(FORMATS)}.")
    return [FORMATS[name] for name in dict.fromkeys(chosen)]


def names_a_file(out: str) -> bool:
    """Whether `out` is one file, and not a folder."""
    location = Location.parse(out)
    if out.endswith("/") or location.is_folder():
        return False
    if names.suffix(location.name, FILE_SUFFIXES):
        return True
    if location.exists() or names.suffix(location.name, UNWRITTEN_SUFFIXES):
        raise InputError(
            f"Cannot write {location}. Give --out a folder, or a name ending in {', '.join(FILE_SUFFIXES)}."
        )
    return False


def file_target(cases: list[Case], out: Location, kinds: list[str], maps: bool) -> Target:
    """The named file, and any further formats beside it."""
    if len(cases) > 1:
        raise InputError(f"There are {len(cases)} scans, and {out} is one file. Give --out a folder.")
    ending = names.suffix(out.name, FILE_SUFFIXES)
    kind = {".csv": FORMATS["csv"], ".dcm": next((kind for kind in kinds if kind in DICOM_KINDS), "")}.get(
        ending, ending
    )
    if not kind:
        raise InputError(f"{out} could be an RTSTRUCT or a SEG. Add --format rtstruct or --format seg.")
    others = _files(out.name[: -len(ending)], [other for other in kinds if other != kind], maps)
    return Target(cases[0], out.parent, {out.name: kind} | others, named_by_user=True)


def folder_targets(cases: list[Case], out: Location, kinds: list[str], maps: bool) -> list[Target]:
    """Names each scan's files in the folder. Names that collide keep their subfolders."""
    targets = [Target(case, out, _files(_base(case), kinds or [_own_suffix(case)], maps)) for case in cases]
    counts = Counter(key for target in targets for key in _keys(target))
    root = names.common_folder(case.image for case in cases)
    for index, target in enumerate(targets):
        if any(counts[key] > 1 for key in _keys(target)):
            targets[index] = replace(target, folder=out / names.relative_path(target.case.image.parent, root))
    # What still collides lies in one folder, as a.png and a.jpg do. The one that can keep its name goes first.
    taken: set[str] = set()
    for index, target in sorted(enumerate(targets), key=lambda item: item[1].case.image.name not in item[1].files):
        case = target.case
        if taken & _keys(target):
            base = _base(case) + names.suffix(case.image.name).replace(".", "_")
            targets[index] = replace(target, files=_files(base, kinds or [_own_suffix(case)], maps))
        if taken & _keys(targets[index]):
            raise InputError(f"{case.image} would be written over another scan's {target.first}. Rename one of them.")
        taken |= _keys(targets[index])
    return targets


def require_safe(targets: list[Target]) -> None:
    """Refuses outputs that would overwrite an input or a training run's files."""
    given = {file.identity for target in targets for file in (target.case.image, target.case.mask) if file}
    for file in (file for target in targets for file in target.locations):
        if file.identity in given:
            raise InputError(f"The output {file} would overwrite an input. Choose another --out.")
    for folder in {target.folder for target in targets}:
        run = folder.parent if folder.name in ("predictions", "model") else folder
        if kind_of(run) == "run":
            raise InputError(f"{folder} belongs to a training run, whose files stay as they are. Choose another --out.")


def _base(case: Case) -> str:
    """The input's own name, unless a table gave the case another: `evaluate` pairs by that."""
    keeps_name = names.is_raster(case.image) and names.case_name(case.image.name) == case.name
    return names.stem(case.image.name) if keeps_name else case.name


def _own_suffix(case: Case) -> str:
    ending = names.suffix(case.image.name, names.RASTER_SUFFIXES)
    if ending in MASK_SUFFIXES:
        return case.image.name[-len(ending) :]
    return FORMATS["png" if ending in names.PICTURE_SUFFIXES else "nifti"]


def _files(base: str, kinds: list[str], maps: bool) -> dict[str, str]:
    files = {base + kind: kind.lower() for kind in kinds}
    return files | {f"{base}{ending}.nii.gz": ending for ending in names.MAP_ENDINGS if maps}


def _keys(target: Target) -> set[str]:
    return {names.collision_key(str(file)) for file in target.locations}
