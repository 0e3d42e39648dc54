"""Which of a model's structures to write, and in which formats."""

from collections.abc import Sequence
from dataclasses import dataclass

from prostaray.data import names
from prostaray.data.formats.images.writing import MASK_SUFFIXES
from prostaray.data.options import split_words
from prostaray.data.structures import MAIN, is_gland, structure_key
from prostaray.errors import InputError
from prostaray.models.specification import Specification

FORMATS = {
    "nifti": ".nii.gz",
    "nrrd": ".nrrd",
    "seg.nrrd": ".seg.nrrd",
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
OUTLINE_KINDS = tuple(FORMATS[name] for name in ("stl", "ply", "vtk", "csv"))  # a file for each structure


def parse_formats(formats: str | Sequence[str]) -> tuple[str, ...]:
    """The suffix of each format that --format names."""
    chosen = split_words([word.lower() for word in split_words(formats)])
    if unknown := [name for name in chosen if name not in FORMATS]:
        raise InputError(f"'{unknown[0]}' is not a format. Give --format one of {', '.join(FORMATS)}.")
    return tuple(FORMATS[name] for name in chosen)


@dataclass(frozen=True)
class Content:
    """What one output file holds."""

    kind: str  # a suffix of FORMATS or MASK_SUFFIXES, or a map's ending
    structures: tuple[str, ...] = (MAIN,)


@dataclass(frozen=True)
class Selection:
    """The structures and formats that the user asked for."""

    structures: tuple[str, ...]
    overlapping: tuple[str, str] | None
    kinds: tuple[str, ...] = ()
    maps: bool = False

    @staticmethod
    def of(
        model: Specification, write: str | Sequence[str], formats: str | Sequence[str] = (), maps: bool = False
    ) -> "Selection":
        """Parses --write and --format. Without `write`, it is the gland alone."""
        known, words = model.structure_names, split_words(write)
        asked = [
            MAIN if is_gland(word) or key == structure_key(model.main_structure) else key
            for word in words
            for key in [structure_key(word)]
        ]
        structures = known if asked == ["all"] else tuple(dict.fromkeys(asked or [MAIN]))
        if unknown := [name for name in structures if name not in known]:
            raise InputError(
                f"The model does not know '{unknown[0]}'. Give --write some of {', '.join(known)}, or all."
            )
        return Selection(structures, model.overlapping(structures), parse_formats(formats), maps)

    def require_apart(self) -> None:
        """Refuses structures that one label image cannot hold."""
        if self.overlapping:
            raise InputError(
                f"{' and '.join(self.overlapping)} overlap, and a label image has one value a voxel. "
                "Leave one out of --write, or choose a format that holds both: seg.nrrd, seg or rtstruct."
            )

    def files(self, base: str, kinds: Sequence[str]) -> dict[str, Content]:
        """The names and contents of one scan's files in these formats, and of its maps."""
        files: dict[str, Content] = {}
        for ending in kinds:
            kind = ending.lower()
            if kind in MASK_SUFFIXES and kind != FORMATS["seg.nrrd"]:
                self.require_apart()
            if kind in OUTLINE_KINDS:
                files |= {
                    base + f"_{name}" * (name != MAIN) + ending: Content(kind, (name,)) for name in self.structures
                }
            else:
                files[base + ending] = Content(kind, self.structures)
        return files | {f"{base}{ending}.nii.gz": Content(ending) for ending in names.MAP_ENDINGS if self.maps}
