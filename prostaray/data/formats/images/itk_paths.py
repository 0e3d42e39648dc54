"""Paths that ITK can open. It needs valid UTF-8 and, on Windows, plain ASCII."""

import ctypes
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prostaray.errors import InputError
from prostaray.storage.location import printable

PLAIN_NAME, DETACHED = "image", (".mhd", ".nhdr")


def suits_itk(path: str) -> bool:
    """Whether ITK can open it as it is."""
    return path.isascii() if sys.platform == "win32" else printable(path) == path


@contextmanager
def itk_folder() -> Iterator[Path]:
    """A temporary folder that ITK can open."""
    with tempfile.TemporaryDirectory() as folder:
        if sys.platform == "win32" and not suits_itk(folder):  # it lies below the user's name
            short = ctypes.create_unicode_buffer(1024)
            ctypes.windll.kernel32.GetShortPathNameW(folder, short, len(short))
            folder = short.value or folder
        if not suits_itk(folder):
            raise InputError(f"ITK cannot open files in {printable(folder)}. Set TMPDIR to a folder with a plain name.")
        yield Path(folder)


@contextmanager
def written_by_itk(path: Path, ending: str) -> Iterator[Path]:
    """Where ITK is to write what then becomes `path`. It knows suffixes only in lower case."""
    base = path.name[: -len(ending)]
    if suits_itk(str(path)):
        yield (lowered := path.with_name(base + ending))
        lowered.rename(path)
        return
    with itk_folder() as folder:
        yield (plain := folder / (PLAIN_NAME + ending))
        if ending in DETACHED:
            (voxels,) = {*folder.iterdir()} - {plain}
            name = base + voxels.name.removeprefix(PLAIN_NAME)
            plain.write_bytes(plain.read_bytes().replace(voxels.name.encode(), name.encode()))
            shutil.copyfile(voxels, path.with_name(name))
        shutil.copyfile(plain, path)
