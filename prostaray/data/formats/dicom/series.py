"""Sort DICOM files into series, and choose the one to read."""

import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np
from pydicom import Dataset

from prostaray.data.cases import Case, Channel
from prostaray.data.formats.dicom.files import Instance, parsing, read_instance
from prostaray.data.formats.dicom.sequences import diffusion_kind, is_plain_t2
from prostaray.data.formats.images.rasters import damaged
from prostaray.data.names import common_folder, visible_files
from prostaray.errors import InputError
from prostaray.storage.location import Location

LABEL_MODALITIES = ("RTSTRUCT", "SEG")
# Prostate scans are tilted to the rectal wall, by up to about 40 degrees.
MIN_AXIAL_COSINE = np.sqrt(0.5)

RULES = ("last", "all")  # that --series takes for a repeated T2
DIFFUSION = {"adc": 1, "high_b": 2}  # their numbers as channels, after the T2
Unreadable = dict[Location, InputError]


@dataclass(frozen=True, eq=False)
class Series:
    """The files of one image. Only the first header is kept, since a folder may hold thousands of studies."""

    first: Instance
    uid: str
    study_uid: str
    patient: str  # only ever compared, never shown
    modality: str
    number: str
    description: str
    is_image: bool
    is_placed: bool  # whether it has positions in the patient
    is_axial: bool
    is_t2: bool | None  # None where neither the description nor the timing is left to tell by
    diffusion: str | None  # which further channel it can be
    files: list[Location] = field(default_factory=list)
    instance_uids: set[str] = field(default_factory=set)
    read: dict[Location, Instance] = field(default_factory=dict)  # whole files, so that none is fetched twice

    @staticmethod
    def of(first: Instance) -> "Series":
        """A series that has no files yet, described by this header."""
        header = first.header
        modality, study_uid = str(header.get("Modality") or "OT"), str(header.get("StudyInstanceUID") or "")
        description = str(header.get("SeriesDescription") or header.get("ProtocolName") or "")
        orientation = first.value("ImageOrientationPatient", "PlaneOrientationSequence") or ()
        normal = np.cross(*np.array(orientation, float).reshape(2, 3)) if len(orientation) == 6 else None
        return Series(
            first,
            uid=str(header.get("SeriesInstanceUID") or ""),
            study_uid=study_uid,
            patient=str(header.get("PatientID") or "").strip() or study_uid,
            modality=modality,
            number=str(header.get("SeriesNumber") or "").strip(),
            description=description,
            is_image="Rows" in header
            and modality not in (*LABEL_MODALITIES, "RTDOSE")
            and "DataPointRows" not in header,
            is_placed=normal is not None,
            is_axial=normal is not None and bool(abs(normal[2]) > MIN_AXIAL_COSINE),
            is_t2=modality == "MR" and is_plain_t2(first, description),
            diffusion=diffusion_kind(first, description) if modality == "MR" else None,
        )

    @property
    def header(self) -> Dataset:
        """The header of its first file."""
        return self.first.header

    @property
    def label(self) -> str:
        """Its number and description, for messages."""
        return f"series {self.number or 'without number'} '{self.description}'"

    @property
    def folder(self) -> Location:
        """The folder that holds all its files."""
        return common_folder(self.files)

    @property
    def instances(self) -> list[Instance]:
        """All its files, whole."""
        for file in self.files:
            if file not in self.read and (instance := read_instance(file, whole=True)):
                self.read[file] = instance
        return [self.read[file] for file in self.files]

    @property
    def order(self) -> tuple[int, str]:
        """Sorts series as they were acquired."""
        with parsing(self.first.location):
            time = self.header.get("SeriesTime") or self.header.get("AcquisitionTime") or ""
        return int(self.number) if self.number.isdecimal() else -1, str(time)

    def matches(self, pattern: str) -> bool:
        """Whether `pattern` is its number, its UID, or a part of its description."""
        if pattern == self.uid:
            return True
        if pattern.isdecimal():
            return self.number.isdecimal() and int(pattern) == int(self.number)
        return fnmatchcase(self.description.casefold(), f"*{pattern.casefold().replace('[', '[[]')}*")


def sort_into_series(files: Iterable[Location], whole: bool = False) -> tuple[list[Series], Unreadable]:
    """The series, and the files that may be DICOM but cannot be read. Other files are passed over.

    With `whole`, each file is read to its end and kept.
    """
    found: dict[object, dict[object, Series]] = {}
    unreadable: Unreadable = {}
    for instance in instances_in(files, unreadable, whole):
        location, header = instance.location, instance.header
        try:
            with parsing(location):
                # Each ultrasound picture or loop, and each set of labels, stands alone.
                is_loose = header.get("Modality") == "US" and "ImagePositionPatient" not in header
                alone = is_loose or header.get("Modality") in LABEL_MODALITIES
                kinds = found.setdefault(location if alone else header.get("SeriesInstanceUID"), {})
                kind = header.get("SOPClassUID"), _is_overview(header)
                series = kinds[kind] = kinds.get(kind) or Series.of(instance)
                own_uid = str(header.get("SOPInstanceUID") or location)
        except InputError as error:
            unreadable[location] = error
            continue
        if not (location.member and own_uid in series.instance_uids):  # an archive beside its unpacked files
            series.files.append(location)
            series.instance_uids.add(own_uid)
            series.read.update({location: instance} if instance.is_whole else {})
    # Raw data, presentation states, screenshots and a plan of the slices may all carry the series' own UID.
    return [_slices_among(kinds) for kinds in found.values() if kinds], unreadable


def instances_in(files: Iterable[Location], unreadable: Unreadable, whole: bool = False) -> Iterator[Instance]:
    """The headers of the DICOM files among `files` and in their zip archives. Failures are put in `unreadable`."""
    for file in sorted(files, key=_is_archive):
        try:
            members = _members(file) if _is_archive(file) else [file]
        except InputError as error:
            unreadable[file], members = error, []
        for location in members:
            try:
                if instance := _part_of_a_series(location, whole and not _is_archive(file)):
                    yield instance
            except InputError as error:
                unreadable[location] = error


def files_of(case: Case) -> list[Location]:
    """The files among which the case's series is to be found."""
    return list(case.dicom_files) or (visible_files(case.image) if case.image.is_folder() else [case.image])


def series_of(case: Case) -> Series:
    """The case's one series. It is refused if a file that may be one of its slices cannot be read."""
    return series_and_channels(case)[0]


def channels_in(study: list[Series], scan: Series) -> tuple[Channel, ...]:
    """The study's ADC and high b-value series, as further channels of the scan."""
    others = [one for one in study if one is not scan and one.study_uid == scan.study_uid and one.is_axial]
    files = {kind: tuple(file for one in others if one.diffusion == kind for file in one.files) for kind in DIFFUSION}
    return tuple(
        Channel(kind, DIFFUSION[kind], common_folder(own), dicom_files=own) for kind, own in files.items() if own
    )


def series_of_channel(channel: Channel, first: Series | None) -> Series:
    """The one series that is this channel. It must share the first channel's frame of reference."""
    assert channel.image
    case = Case("", "", channel.image, dicom_files=channel.dicom_files)
    images = [one for one in sort_into_series(files_of(case))[0] if one.is_image]
    chosen = [one for one in images if one.diffusion == channel.name] or images
    if len(chosen) > 1:
        raise InputError(
            f"{channel.image} holds several series for the channel {channel.name}: "
            f"{'; '.join(one.label for one in chosen)}. Name one's folder in a column `image.{channel.name}`."
        )
    series = series_of(replace(case, series=chosen[0].number or chosen[0].description) if chosen else case)
    if first and series.uid == first.uid:
        raise InputError(f"{channel.image} holds no series for the channel {channel.name}, only {first.label}. Add it.")
    with parsing(channel.image):
        if first and len({one.header.get("FrameOfReferenceUID") for one in (first, series)}) > 1:
            raise InputError(
                f"{series.folder} ({series.label}) is in another frame of reference than {first.label}. "
                "Register it to that series, and give it as NIfTI."
            )
    return series


def series_and_channels(case: Case, to_read: bool = False) -> tuple[Series, tuple[Channel, ...]]:
    """The case's series, and the further channels among its files. `to_read` says that its pixels are needed next."""
    found, unreadable = sort_into_series(files_of(case), whole=to_read and case.is_chosen)
    if not found and unreadable:
        raise next(iter(unreadable.values()))
    if not found and (case.image.is_folder() or _is_archive(case.image)):
        raise InputError(f"{case.image} holds no DICOM. Name the image file itself, unpacked.")
    if not found and case.image.name.lower().endswith(".img"):
        raise InputError(f"{case.image} is half of a .hdr/.img pair. Put its .hdr file beside it.")
    if not found:
        raise InputError(f"{case.image} is not an image. Give NIfTI, MetaImage, NRRD, DICOM, PNG, TIFF or JPEG.")
    series = choose_series(found, case.series, case.image)
    # It may be the first or last slice, which no gap would give away.
    folders = {own.parent for own in series.files}
    if beside := [error for file, error in unreadable.items() if file.parent in folders and not _is_archive(file)]:
        raise InputError(f"{beside[0]} It may be a slice of the scan; if it is not, remove it.")
    return series, channels_in(found, series)


def candidates(found: list[Series]) -> list[Series]:
    """The axial T2 series, in the order of their acquisition."""
    images = [series for series in found if series.is_image]
    if len(images) == 1 and (images[0].modality != "MR" or (images[0].is_t2 is None and images[0].is_axial)):
        return images
    return sorted((series for series in images if series.is_t2 and series.is_axial), key=lambda series: series.order)


def choose_series(found: list[Series], pattern: str | None, source: object) -> Series:
    """The one series that `pattern` matches, or without a pattern the one axial T2 series, or with `last` the last."""
    images, rule = [series for series in found if series.is_image], (pattern or "").casefold()
    if not images:
        kinds = ", ".join(sorted({series.modality for series in found}))
        raise InputError(f"{source} holds no image, only {kinds}. Give the scan's own series.")
    if pattern is not None and rule not in RULES:
        exact = [series for series in images if series.description.casefold() == rule]
        chosen, wanted = (
            exact or [series for series in images if series.matches(pattern)],
            f"series matching '{pattern}'",
        )
    elif len({series.study_uid for series in images}) > 1:
        raise InputError(f"{source} holds several studies. Give each study's folder its own row of the case table.")
    else:
        chosen, wanted = candidates(images), "axial T2 series"
        chosen = [series for series in chosen if rule != "last" or series.order == chosen[-1].order]
    if len(chosen) == 1:
        return chosen[0]
    listed = "; ".join(
        f"{series.label} ({series.modality}{', axial' * series.is_axial}, {len(series.files)} files)"
        + " [candidate]" * (series in chosen)
        for series in sorted(images, key=lambda series: series.order)
    )
    by_rule = " For a cohort, --series last takes the last candidate, and `segment --series all` each." * (
        len(chosen) > 1 and pattern is None
    )
    raise InputError(
        f"{source} holds {len(chosen) or 'no'} {wanted}: {listed}. Choose one by description or number, with --series "
        f"or a `series` column. The option holds for every study in the command, so name this one alone.{by_rule}"
    )


def _is_archive(file: Location) -> bool:
    return file.name.lower().endswith(".zip") and not file.member


def _members(archive: Location) -> list[Location]:
    try:
        members = [one for one in archive.members() if "/." not in f"/{one.member}"]
        for member in members[:1]:
            member.open().close()
    except zipfile.BadZipFile as error:
        raise damaged(archive, "it is no whole zip archive") from error
    except (RuntimeError, OSError) as error:  # a password, or a compression that Python lacks
        raise InputError(f"Cannot open the archive {archive}. Unpack it, and give its folder.") from error
    return members


def _part_of_a_series(location: Location, whole: bool) -> Instance | None:
    """None for what is no DICOM, an index of files, or another object that is in no series."""
    if (instance := read_instance(location, whole)) is None:
        return None
    with parsing(location):
        header = instance.header
        kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        if "DirectoryRecordSequence" in header:
            return None
        if not header.get("Columns") and (not kind or "Image Storage" in kind.name):
            raise damaged(location, "its header ends before the picture's size")
        if header.get("Columns") and not header.get("SeriesInstanceUID"):
            raise InputError(
                f"Cannot read {location}: it lacks the DICOM attribute SeriesInstanceUID. Export it again."
            )
        return instance if header.get("SeriesInstanceUID") else None


def _is_overview(header: Dataset) -> bool:
    return bool({"LOCALIZER", "PROJECTION IMAGE", "SCREEN SAVE"}.intersection(header.get("ImageType") or []))


def _slices_among(kinds: dict[object, Series]) -> Series:
    def rank(series: Series) -> tuple[bool, ...]:
        return series.is_image, series.is_placed, not _is_overview(series.header)

    with parsing("a series"):
        return max(kinds.values(), key=lambda series: (rank(series), len(series.files)))
