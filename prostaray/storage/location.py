"""Files on a local disk, at any address that pyarrow knows, or in a zip archive. Every write is atomic."""

import io
import os
import posixpath
import re
import shutil
import tempfile
import time
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any, TypeVar

from prostaray.errors import InputError

Address = str | os.PathLike  # a path, or an address such as s3://bucket/folder
T = TypeVar("T")
IS_WINDOWS, WAITS_S = os.name == "nt", (0.01, 0.03, 0.1, 0.3, 1)
PARTIAL_PREFIX = ".partial-"
REMOTE_BUFFER_BYTES, HEADER_BYTES = 1 << 20, 1 << 13


@dataclass(frozen=True, order=True)
class Location:
    """The place of a file or folder."""

    path: str  # with forward slashes, on Windows too
    scheme: str = ""  # empty for the local disk
    query: str = ""
    member: str = ""  # of the zip archive at `path`, which acts as one flat folder and is only ever read

    @staticmethod
    def parse(address: Address) -> "Location":
        """Takes a local path, or an address such as s3://bucket/folder."""
        scheme, separator, rest = os.fspath(address).partition("://")
        if not separator or scheme == "file":
            path = os.path.expanduser(rest if separator else scheme)
            return Location(_slashed(os.path.abspath(re.sub(r"^/(?=.:)", "", path) if IS_WINDOWS else path)))
        path, _, query = rest.partition("?")
        if ":" in path.partition("/")[0].rpartition("@")[0]:
            raise InputError(f"Leave the credentials out of the {scheme}:// address, and set them in the environment.")
        return Location(path.rstrip("/"), scheme, query)

    def __str__(self) -> str:
        path = printable(f"{self.path}/{self.member}" if self.member else self.path)
        return f"{self.scheme}://{path}" if self.scheme else path.replace("/", os.sep)

    def __truediv__(self, relative: str) -> "Location":
        if "://" in relative or os.path.isabs(relative):
            return Location.parse(relative)
        return self._at(self._paths.normpath(self._paths.join(self.path, relative)))

    @property
    def address(self) -> str:
        """The text that `parse` takes back. Unlike `str`, it has the options, which may hold credentials."""
        return self.path if self.is_local else f"{self}?{self.query}".rstrip("?")

    @property
    def identity(self) -> str:
        """Equal for two locations of one file, also through symbolic links."""
        return f"{os.path.realpath(self.path)}/{self.member}" if self.is_local else str(self)

    @property
    def is_local(self) -> bool:
        """Whether it is on this machine's own file system."""
        return not self.scheme

    @property
    def name(self) -> str:
        """The last part of the path."""
        return posixpath.basename(self.member or self.path)

    @property
    def parent(self) -> "Location":
        """The folder or archive that holds it."""
        return self._at(self.path if self.member else self._paths.dirname(self.path))

    def exists(self) -> bool:
        """Whether it is there. A link that leads nowhere is not."""
        return os.path.exists(self.path) if self.is_local else self._info().type.name != "NotFound"

    def is_folder(self) -> bool:
        """Whether it exists as a folder."""
        return os.path.isdir(self.path) if self.is_local else self._info().type.name == "Directory"

    def is_broken_link(self) -> bool:
        """Whether it is a symbolic link that leads nowhere."""
        return self.is_local and os.path.islink(self.path) and not self.exists()

    def stamp(self) -> tuple[int, int] | None:
        """The file's size and the time of its last change in nanoseconds, or None if there is no such file."""
        if not self.is_local:
            return (info.size, info.mtime_ns) if (info := self._info()).is_file else None
        return ((stat := os.stat(self.path)).st_size, stat.st_mtime_ns) if os.path.isfile(self.path) else None

    def change_mark(self) -> tuple[int, ...] | None:
        """As `stamp`, but it also changes where a copy that keeps its source's time has replaced a local file."""
        if not ((stamp := self.stamp()) and self.is_local):
            return stamp
        # On Windows, that third time is the file's creation.
        return *stamp, zlib.crc32(self.read_bytes()) if IS_WINDOWS else os.stat(self.path).st_ctime_ns

    def children(self) -> list["Location"]:
        """The files and folders directly in this folder."""
        return sorted(self._at(path) for path, _ in self._list(recursive=False))

    def files(self, recursive: bool = True) -> list["Location"]:
        """The files in this folder, broken links included."""
        return sorted(self._at(path) for path, is_folder in self._list(recursive) if not is_folder)

    def members(self) -> list["Location"]:
        """The files in this zip archive."""
        names = _archive(self, self.stamp()).namelist()
        return sorted(replace(self, member=name) for name in names if not name.endswith("/"))

    def open(self, ahead: int = REMOTE_BUFFER_BYTES) -> IO[bytes]:
        """Opens the file for reading. Of a remote file, only what is read is fetched, `ahead` bytes at a time."""
        if self.member:
            return _archive(self.parent, self.stamp()).open(self.member)
        if self.is_local:
            return _patiently(lambda: open(self.path, "rb"))
        return _RemoteFile(self._system.open_input_file(self._inner), ahead)

    def read_bytes(self) -> bytes:
        """Reads the whole file."""
        is_remote = self.scheme and not self.member
        with self._system.open_input_stream(self._inner, compression=None) if is_remote else self.open() as stream:
            return stream.read()

    def write_bytes(self, content: bytes) -> None:
        """Writes the whole file, and makes its folder if need be."""
        with self.writing() as path:
            path.write_bytes(content)

    def write_text(self, text: str) -> None:
        """Writes the whole file as UTF-8."""
        self.write_bytes(text.encode())

    def delete(self) -> None:
        """Deletes the file, or the folder with all in it, if it is there."""
        if self.is_folder():
            (shutil.rmtree if self.is_local else self._system.delete_dir)(self._inner)
        elif self.exists():
            (os.remove if self.is_local else self._system.delete_file)(self._inner)

    def delete_partial_files(self) -> None:
        """Deletes what killed writers left below this folder. Only for the folder's sole writer to call."""
        for leftover in list(Path(self.path).rglob(f"{PARTIAL_PREFIX}*")) if self.is_local else []:
            Location.parse(leftover).delete()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """A local path with this name. When the block ends well, it and any file written beside it take their place."""
        folder = Path(self.parent.path) if self.is_local else Path(tempfile.gettempdir())
        staging = folder / f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}"
        try:
            staging.mkdir(parents=True)
            yield staging / self.name
            # A header goes last, so that it never names data that is not there yet.
            for path in sorted(staging.iterdir(), key=lambda path: path.name == self.name):
                (self.parent / path.name)._take(path)
        except OSError as error:
            raise InputError(
                f"Cannot write {self}: {error.strerror or error}. Free some space, check the permissions or close it "
                "in other programs, then run the same command again."
            ) from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _take(self, path: Path) -> None:
        if self.is_local:
            with path.open("r+b") as written:
                os.fsync(written.fileno())
            _patiently(lambda: path.replace(self.path))
        else:
            with self._system.open_output_stream(self._inner, compression=None) as stream:
                stream.write(path.read_bytes())

    def _at(self, path: str) -> "Location":
        return Location(path if self.scheme else _slashed(path), self.scheme, self.query)

    def _list(self, recursive: bool) -> Iterator[tuple[str, bool]]:
        """Each path, and whether it is a folder."""
        if self.is_local:
            # Not through pyarrow, which hides broken links and fails on a name that is not UTF-8.
            return _walk(self.path, recursive) if self.is_folder() else iter(())
        from pyarrow import fs

        found = self._system.get_file_info(fs.FileSelector(own := self._inner, True, recursive))
        below = ((info.path[len(own) :].lstrip("/"), not info.is_file) for info in found)
        return ((f"{self.path}/{path}", is_folder) for path, is_folder in below if PARTIAL_PREFIX not in path)

    def _info(self) -> Any:
        return self._system.get_file_info(self._inner)

    @property
    def _system(self) -> Any:
        return _file_system(self.scheme, self.path.partition("/")[0], self.query)[0]

    @property
    def _inner(self) -> str:
        """The path as its file system knows it. Of abfs://CONTAINER@ACCOUNT/a, that is CONTAINER/a."""
        host, _, rest = self.path.partition("/")
        return (
            posixpath.join(_file_system(self.scheme, host, self.query)[1], rest).rstrip("/")
            if self.scheme
            else self.path
        )

    @property
    def _paths(self) -> Any:
        return posixpath if self.scheme else os.path


class _RemoteFile(io.BufferedReader):
    name = ""  # pydicom asks for one


def printable(name: str) -> str:
    """A file's name as valid text: a byte that is not UTF-8 is written as in a URL, such as %DC."""
    if name.isascii():
        return name
    return "".join(f"%{ord(letter) & 0xFF:02X}" if "\udc80" <= letter <= "\udcff" else letter for letter in name)


def last_part(path: str) -> str:
    """The file's name in a path that was written on any system."""
    return re.split(r"[/\\]" if re.match(r"[A-Za-z]:\\|\\\\", path) else "/", path)[-1]


def _slashed(path: str) -> str:
    return path.replace(os.sep, "/")


def _patiently(action: Callable[[], T]) -> T:
    """Windows cannot replace a file while another thread or a virus scanner reads it, nor open it meanwhile."""
    for wait_s in WAITS_S if IS_WINDOWS else ():
        with suppress(PermissionError):
            return action()
        time.sleep(wait_s)
    return action()


def _walk(folder: str, recursive: bool, above: frozenset[str] = frozenset()) -> Iterator[tuple[str, bool]]:
    if (real := os.path.realpath(folder)) in above:  # a link back up
        return
    for entry in list(os.scandir(folder)):
        is_folder = os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()
        if not entry.name.startswith(PARTIAL_PREFIX) and (is_folder or entry.is_symlink() or entry.is_file()):
            yield entry.path, is_folder
            if is_folder and recursive:
                yield from _walk(entry.path, recursive, above | {real})


@lru_cache(maxsize=8)
def _archive(file: Location, stamp: object) -> zipfile.ZipFile:
    """Kept open, since opening reads the whole list of members. `stamp` tells a changed file from the cached one."""
    return zipfile.ZipFile(file.path if file.is_local else file.open())


@cache
def _file_system(scheme: str, bucket: str, query: str) -> Any:
    from pyarrow import fs

    try:
        return fs.FileSystem.from_uri(f"{scheme}://{bucket}/?{query}")
    except (ValueError, OSError) as error:
        raise InputError(f"Cannot open {scheme}://{bucket}: {error}. Check the address and credentials.") from error
