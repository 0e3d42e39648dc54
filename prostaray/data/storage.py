"""Files on a local disk or at any address that pyarrow knows, behind one type. Every write is atomic."""

import os
import posixpath
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pyarrow import fs

from prostaray.errors import InputError

PARTIAL_PREFIX = ".partial-"


@dataclass(frozen=True, order=True)
class Location:
    path: str
    scheme: str = ""  # empty for the local disk
    query: str = ""

    @staticmethod
    def parse(address: "str | os.PathLike[str]") -> "Location":
        scheme, separator, rest = os.fspath(address).partition("://")
        if not separator or scheme == "file":
            return Location(os.path.abspath(os.path.expanduser(rest if separator else scheme)))
        path, _, query = rest.partition("?")
        return Location(path.rstrip("/"), scheme, query)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}" if self.scheme else self.path

    def __truediv__(self, relative: str) -> "Location":
        if "://" in relative or posixpath.isabs(relative):
            return Location.parse(relative)
        return self._at(posixpath.normpath(posixpath.join(self.path, relative)))

    @property
    def address(self) -> str:
        """Whole, for `parse`. Messages leave the options out."""
        return f"{self}?{self.query}" if self.query else str(self)

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return self._at(posixpath.dirname(self.path))

    def info(self) -> fs.FileInfo:
        return self._system.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self.info().type == fs.FileType.Directory

    def children(self) -> list["Location"]:
        return sorted(self._at(info.path) for info in self._list(recursive=False))

    def files(self, recursive: bool = True) -> list["Location"]:
        return sorted(self._at(info.path) for info in self._list(recursive) if info.is_file)

    def read_bytes(self) -> bytes:
        with self._system.open_input_stream(self.path, compression=None) as stream:
            return stream.read()

    def write_bytes(self, content: bytes) -> None:
        with self.writing() as path:
            path.write_bytes(content)

    def write_text(self, text: str) -> None:
        self.write_bytes(text.encode())

    def delete(self) -> None:
        if self.is_folder():
            self._system.delete_dir(self.path)
        elif self.exists():
            self._system.delete_file(self.path)

    def delete_partial_files(self) -> None:
        """What killed writers left below this folder. Only for the folder's sole writer to call."""
        for leftover in list(Path(self.path).rglob(f"{PARTIAL_PREFIX}*")) if self.is_local else []:
            Location(str(leftover)).delete()

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """A local path for libraries that need one: the file or folder itself, or a temporary copy."""
        if self.is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, self.name)
            for source in self.files() if self.is_folder() else [self]:
                target = copy / posixpath.relpath(source.path, self.path)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(source.read_bytes())
            yield copy

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """A local path with this name. When the block ends well, it and any file written beside it take their place."""
        folder = Path(self.parent.path) if self.is_local else Path(tempfile.gettempdir())
        staging = folder / f"{PARTIAL_PREFIX}{uuid.uuid4().hex}"
        try:
            staging.mkdir(parents=True)
            yield staging / self.name
            # A header goes last, so that it never names data that is not there yet.
            for path in sorted(staging.iterdir(), key=lambda path: path.name == self.name):
                (self.parent / path.name)._take(path)
        except OSError as error:
            raise InputError(
                f"Cannot write {self}: {error.strerror or error}. Free some space or check the permissions, "
                "then run the same command again."
            ) from error
        finally:
            if staging.exists():
                Location(str(staging)).delete()

    def _take(self, path: Path) -> None:
        if self.is_local:
            with path.open("rb") as written:
                os.fsync(written.fileno())
            path.replace(self.path)
        else:
            with self._system.open_output_stream(self.path, compression=None) as stream:
                stream.write(path.read_bytes())

    def _at(self, path: str) -> "Location":
        return Location(path, self.scheme, self.query)

    def _list(self, recursive: bool) -> list[fs.FileInfo]:
        found = self._system.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))
        return [info for info in found if PARTIAL_PREFIX not in info.path[len(self.path) :]]

    @property
    def _system(self) -> fs.FileSystem:
        return _file_system(self.scheme, self.path.partition("/")[0], self.query)


@cache
def _file_system(scheme: str, bucket: str, query: str) -> fs.FileSystem:
    if not scheme:
        return fs.LocalFileSystem()
    try:
        return fs.FileSystem.from_uri(f"{scheme}://{bucket}?{query}")[0]
    except (ValueError, OSError) as error:
        raise InputError(f"Cannot open {scheme}://{bucket}: {error}. Check the address and credentials.") from error
