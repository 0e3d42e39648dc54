"""Where a result's scan is and how it was read, so that `review`, `export` and `train` can read it again."""

import posixpath
from dataclasses import replace
from os.path import splitdrive
from urllib.parse import quote, unquote

from pydantic import BaseModel

from prostaray.data.cases import Case, Channel
from prostaray.storage.location import Location


class ChannelPlace(BaseModel):
    """A further channel's file or folder."""

    name: str
    index: int
    image: str
    volume: int | None


class FramePlace(BaseModel):
    """One image of a sweep."""

    image: str
    position_mm: float | None
    spacing_mm: tuple[float, ...] | None


class ScanPlace(BaseModel):
    """Paths are quoted, as not every file's name is text. Further files are relative to the scan's folder."""

    image: str
    from_results: str  # the same, relative to the output folder, in case that both are moved
    first: str = ""  # where it was segmented, if it has since been pointed to elsewhere
    dicom_files: list[str] = []
    channels: list[ChannelPlace] = []
    series: str | None = None
    spacing_mm: tuple[float, ...] | None = None
    channel: int | None = None
    position_mm: float | None = None
    frames: list[FramePlace] = []

    @staticmethod
    def of(case: Case, files: list[Location], channels: tuple[Channel, ...], results: Location) -> "ScanPlace":
        """`files` are those of its DICOM series, and `channels` those that were read."""
        home = case.image.parent
        files = files + [file for own in channels for file in own.dicom_files]
        return ScanPlace(
            image=_quoted(case.image),
            from_results=_quoted(case.image, results),
            dicom_files=list(dict.fromkeys(_quoted(file, home) for file in files)),
            channels=[
                ChannelPlace(name=own.name, index=own.index, image=_quoted(own.image, home), volume=own.volume)
                for own in channels
                if own.image
            ],
            series=case.series,
            spacing_mm=case.spacing_mm,
            channel=case.channel,
            position_mm=case.position_mm,
            frames=[
                FramePlace(image=_quoted(own.image, home), position_mm=own.position_mm, spacing_mm=own.spacing_mm)
                for own in case.frames
            ],
        )

    def places(self, results: Location) -> list[Location]:
        """Where the scan may be."""
        return list(dict.fromkeys(_joined(results, path) for path in (self.image, self.from_results)))

    def moved_to(self, image: Location, results: Location) -> "ScanPlace":
        """The same scan in another place."""
        paths = {"image": _quoted(image), "from_results": _quoted(image, results), "first": self.first or self.image}
        return self.model_copy(update=paths)

    def case(self, name: str, image: Location) -> Case:
        """The case, with its scan at `image`."""
        was = posixpath.basename(self.first or self.image)

        def beside(path: str) -> Location:
            first, _, rest = path.partition("/")  # the scan's own folder may have been renamed
            return (_joined(image, rest) if rest else image) if first == was else _joined(image.parent, path)

        files = tuple(map(beside, self.dicom_files))
        files = files if all(file.exists() for file in files[:1]) else ()
        case = Case(
            name,
            "",
            image,
            dicom_files=files,
            is_chosen=bool(files) and not self.channels,
            listed_channels=tuple(
                Channel(own.name, own.index, beside(own.image), own.volume, is_column=True) for own in self.channels
            ),
            series=self.series,
            spacing_mm=self.spacing_mm,
            channel=self.channel,
            position_mm=self.position_mm,
        )
        frames = (
            replace(case, image=beside(own.image), position_mm=own.position_mm, spacing_mm=own.spacing_mm)
            for own in self.frames
        )
        return replace(case, frames=tuple(frames), position_mm=None) if self.frames else case


def _quoted(file: Location, start: Location | None = None) -> str:
    """An address's options are left out, since they may hold credentials. Of a file in an archive, the archive."""
    is_near = start is not None and (start.scheme, splitdrive(start.path)[0]) == (file.scheme, splitdrive(file.path)[0])
    path = posixpath.relpath(f"/{file.path}", f"/{start.path}") if start and is_near else file.path
    return quote(path if is_near or file.is_local else f"{file.scheme}://{path}", safe="/:", errors="surrogateescape")


def _joined(start: Location, quoted: str) -> Location:
    file = start / unquote(quoted, errors="surrogateescape")
    return replace(file, query=start.query) if file.scheme == start.scheme else file
