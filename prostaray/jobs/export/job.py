"""Write existing masks in any format, under a clinic's names, with margins, and on another scan."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Unpack

from pydantic import BaseModel

from prostaray.data import names
from prostaray.data.cases import Case
from prostaray.data.formats.registrations import transform_between
from prostaray.data.formats.scans import Scan, open_scan, readable
from prostaray.data.options import Reading, ReadOptions, split_words
from prostaray.data.structures import MAIN
from prostaray.distributed.mapping import in_threads
from prostaray.errors import InputError
from prostaray.geometry.measures import volume_ml
from prostaray.jobs.export.shaping import Destination, Shaped, shaped
from prostaray.jobs.export.sources import Exportable, Opened, find_exportable
from prostaray.jobs.export.wishes import MarginOption, Wish, read_template
from prostaray.jobs.segment.files import Source, render
from prostaray.jobs.segment.targets import Target, file_target, names_a_file, require_safe
from prostaray.jobs.selection import FORMATS, Selection, parse_formats
from prostaray.progress import tracked
from prostaray.runs.results.corrections import rounded
from prostaray.runs.results.records import FOLDER, sha256_of
from prostaray.storage.hashes import digest, sha256
from prostaray.storage.location import Address, Location


class Exported(BaseModel):
    """What `export` made of one mask."""

    mask: str
    case: str
    outputs: list[str] = []
    volumes_ml: dict[str, float | None] = {}  # by the structures' written names
    warnings: list[str] = []
    error: str | None = None


def export(
    mask: Address,
    out: Address,
    *,
    scan: Address | None = None,
    format: str | Sequence[str] = (),
    write: str | Sequence[str] = (),
    name: str | None = None,
    colour: str | Sequence[int] | None = None,
    type: str | None = None,
    margin_mm: MarginOption = None,
    template: Address | None = None,
    onto: Address | None = None,
    onto_series: str | int | None = None,
    transform: Address | None = None,
    add_to: Address | None = None,
    on_result: Callable[[Exported], None] | None = None,
    **reading: Unpack[Reading],
) -> list[Exported]:
    """Writes a mask, or a folder of them, into the file or folder `out`.

    A mask that fails has its `error`, and the others go on. Without `on_result`, a call in which all fail raises.
    """
    given = {"scan": scan, "template": template, "onto": onto, "transform": transform, "add_to": add_to}
    places = {option: Location.parse(address) for option, address in given.items() if address is not None}
    for place in places.values():
        with readable(place):
            pass
    wishes = _wishes(split_words(write), [name, colour, type, margin_mm], places.get("template"))
    if (transform or onto_series) and not onto:
        raise InputError("--transform and --onto-series are about another scan. Name it with --onto.")
    kinds = parse_formats(format) or ((FORMATS["rtstruct"],) if add_to else ())
    sources = find_exportable(Location.parse(mask), places.get("scan"), ReadOptions.of(**reading))
    to_file = names_a_file(os.fspath(out))
    if len(sources) > 1 and (to_file or onto or add_to):
        cure = "Give --out a folder." if to_file else "--onto and --add-to are about one patient, so give one mask."
        raise InputError(f"{Location.parse(mask)} holds {len(sources)} masks. {cure}")
    (common, count), *_ = Counter(names.collision_key(source.name) for source in sources).most_common(1)
    if count > 1:
        raise InputError(f"{Location.parse(mask)} holds {count} masks named {common}. Rename or move all but one.")
    job = _Export(Location.parse(out), to_file, kinds, wishes, places, ReadOptions.of(series=onto_series))
    results = []
    for result in tracked("Exporting", in_threads(job, sources), len(sources)):
        results.append(result)
        if on_result:
            on_result(result)
    if on_result is None and all(result.error for result in results):
        raise InputError("\n".join(str(result.error) for result in results))
    return results


def _wishes(write: list[str], options: list[object], template: Location | None) -> Callable[[Opened], list[Wish]]:
    is_styled = any(option is not None for option in options)
    if template and (write or is_styled):
        raise InputError("A template says it all. Leave out --write, --name, --colour, --type and --margin-mm.")
    is_all = [word.lower() for word in write] == ["all"]
    if is_styled and (is_all or len(write) > 1):
        raise InputError(
            "--name, --colour, --type and --margin-mm are about one structure. For several, use --template."
        )
    wishes = read_template(template) if template else [Wish.of(write, *options)] if is_styled else []
    return lambda opened: wishes or [Wish((own,)) for own in (opened.masks if is_all else write or opened.by_default)]


@dataclass(frozen=True)
class _Export:
    out: Location
    to_file: bool
    kinds: tuple[str, ...]
    wishes: Callable[[Opened], list[Wish]]
    places: Mapping[str, Location]  # by option
    onto_options: ReadOptions

    def __call__(self, source: Exportable) -> Exported:
        result = Exported(mask=str(source.mask), case=source.name)
        try:
            self._export(source, result)
        except InputError as error:
            result.error = str(error) if str(source.mask) in str(error) else f"{source.mask}: {error}"
        return result

    def _export(self, source: Exportable, result: Exported) -> None:
        opened = source.open()
        scan, destination = self._destination(opened.scan, result)
        made = shaped(opened, self.wishes(opened), destination)
        result.warnings += made.warnings
        result.volumes_ml = {made.styles[key].name: rounded(volume_ml(mask)) for key, mask in made.masks.items()}
        if len(made.masks) == 1:  # its files then need no suffix, and a label image no names
            (only,) = made.masks
            made = Shaped({MAIN: made.masks[only]}, {MAIN: made.styles[only]})
        pairs = combinations(made.masks, 2)
        overlapping = next(
            (pair for pair in pairs if (made.masks[pair[0]].voxels & made.masks[pair[1]].voxels).any()), None
        )
        selection, case = Selection(tuple(made.masks), overlapping, self.kinds), Case(source.name, "", source.mask)
        if self.to_file:
            target = file_target([case], self.out, selection)
        else:
            kinds = self.kinds or [FORMATS["seg.nrrd" if overlapping else "nifti"]]
            target = Target(case, self.out, source.name, selection.files(source.name, kinds))
        require_safe([target])
        if "add_to" in self.places and FORMATS["rtstruct"] not in {own.kind for own in target.files.values()}:
            raise InputError("--add-to writes an RTSTRUCT. End --out in .dcm, or add rtstruct to --format.")
        masks = Source(made.masks, "", drawn_by=opened.drawn_by, styles=made.styles, add_to=self.places.get("add_to"))
        contents, errors = render(target.files, target.folder, scan, masks)
        if errors:
            raise InputError(" ".join(dict.fromkeys(errors.values())))
        _put(contents, target.folder, self.places.values())
        result.outputs = [str(file) for file in target.locations]

    def _destination(self, scan: Scan, result: Exported) -> tuple[Scan, Destination | None]:
        if "onto" not in self.places:
            return scan, None
        from prostaray.data.formats.dicom.registration import are_of_two_patients

        try:
            onto = open_scan(self.onto_options.applied_to(Case("", "", self.places["onto"])))
        except InputError as error:
            raise InputError(str(error).replace("--series", "--onto-series")) from None
        transform = transform_between(scan, onto, self.places.get("transform"))
        if are_of_two_patients(scan.series, onto.series):
            result.warnings.append("The two scans have different Patient IDs. The files carry that of --onto.")
        return onto, Destination(onto.image.grid, transform)


def _put(contents: Mapping[str, bytes], folder: Location, inputs: Iterable[Location]) -> None:
    """Only a file that is still as `export` wrote it is replaced. A hidden mark for each of its contents says so."""

    def mark(name: str, checksum: str) -> Location:
        return folder / FOLDER / "exports" / digest(name, checksum)

    before = {name: sha256_of(folder / name) for name in contents}
    for name, checksum in before.items():
        if (folder / name).exists() and not mark(name, checksum).exists():
            raise InputError(
                f"{folder / name} exists and is not as `prostaray export` wrote it, so it is left alone. "
                "Choose another --out, or move it away."
            )
        if (folder / name).identity in {file.identity for file in inputs}:
            raise InputError(f"The output {folder / name} would overwrite an input. Choose another --out.")
    for name, content in contents.items():
        mark(name, sha256(content)).write_text(name)
        (folder / name).write_bytes(content)
        if before[name] != sha256(content):
            mark(name, before[name]).delete()
