"""Which files `segment` will write for each scan. Whatever can be refused by name alone is refused here."""

from collections import Counter
from dataclasses import dataclass, replace

from prostaray.data import names
from prostaray.data.cases import Case
from prostaray.data.formats.images.writing import MASK_SUFFIXES
from prostaray.errors import InputError
from prostaray.jobs.selection import DICOM_KINDS, FORMATS, Content, Selection
from prostaray.runs.results.records import Slot
from prostaray.runs.stored import kind_of
from prostaray.storage.location import Location

FILE_SUFFIXES = (*MASK_SUFFIXES, *FORMATS.values(), ".dcm", ".csv")
UNWRITTEN_SUFFIXES = (".jpg", ".jpeg", ".gz", ".img", ".hdr", ".raw", ".obj", ".vtp", ".npy", ".npz", ".json", ".zip")


@dataclass(frozen=True)
class Target:
    """A scan, and the files to write for it."""

    case: Case
    folder: Location
    base: str  # what its files' names begin with
    files: dict[str, Content]  # by name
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
        return Slot(self.folder, self.base)

    @property
    def locations(self) -> list[Location]:
        """All its outputs."""
        return [self.folder / name for name in self.files]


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


def file_target(cases: list[Case], out: Location, selection: Selection) -> Target:
    """The named file, and any further formats beside it."""
    if len(cases) > 1:
        raise InputError(f"There are {len(cases)} scans, and {out} is one file. Give --out a folder.")
    ending, kinds = names.suffix(out.name, FILE_SUFFIXES), selection.kinds
    kind = {".csv": FORMATS["csv"], ".dcm": next((kind for kind in kinds if kind in DICOM_KINDS), "")}.get(
        ending, ending
    )
    if not kind:
        raise InputError(f"{out} could be an RTSTRUCT or a SEG. Add --format rtstruct or --format seg.")
    base = out.name[: -len(ending)]
    named = replace(selection, maps=False).files(base, [kind])
    if len(named) == 1:
        named = dict.fromkeys([out.name], *named.values())
    others = selection.files(base, [other for other in kinds if other != kind])
    return Target(cases[0], out.parent, base, named | others, named_by_user=True)


def folder_targets(cases: list[Case], out: Location, selection: Selection) -> list[Target]:
    """Names each scan's files in the folder. Names that collide keep their subfolders."""

    def target_of(case: Case, folder: Location, base: str) -> Target:
        default = FORMATS["seg.nrrd"] if selection.overlapping else _own_suffix(case)
        return Target(case, folder, base, selection.files(base, selection.kinds or [default]))

    targets = [target_of(case, out, _base(case)) for case in cases]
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
            targets[index] = target_of(
                case, target.folder, _base(case) + names.suffix(case.image.name).replace(".", "_")
            )
        if taken & _keys(targets[index]):
            raise InputError(f"{case.image} would be written over another scan's {target.first}. Rename one of them.")
        taken |= _keys(targets[index])
    return targets


def require_safe(targets: list[Target]) -> None:
    """Refuses outputs that would overwrite an input or a training run's files."""
    given = {
        file.identity
        for target in targets
        for case in (target.case, *target.case.frames)
        for file in (case.image, case.mask)
        if file
    }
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
    ending = "" if case.frames else names.suffix(case.image.name, names.RASTER_SUFFIXES)
    if ending in MASK_SUFFIXES:
        return case.image.name[-len(ending) :]
    return FORMATS["png" if ending in names.PICTURE_SUFFIXES else "nifti"]


def _keys(target: Target) -> set[str]:
    return {names.collision_key(str(file)) for file in target.locations}
