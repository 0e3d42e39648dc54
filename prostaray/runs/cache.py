"""Results that an interrupted or repeated command need not compute again, as JSON."""

import base64
import io
from typing import Annotated, Generic, TypeVar

import numpy as np
from pydantic import ConfigDict, PlainSerializer, PlainValidator, TypeAdapter, ValidationError

from prostaray import __version__
from prostaray.storage.hashes import digest
from prostaray.storage.location import Location

Entry = TypeVar("Entry")
_JSON = ConfigDict(ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64")


def _array_as_text(array: np.ndarray) -> str:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return base64.b64encode(buffer.getvalue()).decode()


def _array_from_text(text: str) -> np.ndarray:
    return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)


# An array that may be part of an entry.
Array = Annotated[np.ndarray, PlainValidator(_array_from_text), PlainSerializer(_array_as_text)]


class ResultCache(Generic[Entry]):
    """Entries by name, a file each. Without a folder, nothing is kept."""

    def __init__(self, folder: Location | None, kind: type[Entry]) -> None:
        # In a tuple, because pydantic takes no configuration for a bare dataclass.
        self._folder, self._adapter = folder, TypeAdapter(tuple[kind], config=_JSON)  # type: ignore[valid-type]
        self._earlier = {file.name: file for file in folder.files()} if folder else {}

    def get(self, name: str) -> Entry | None:
        """An earlier command's entry. None also for one that is damaged, or another release's."""
        try:
            return self._adapter.validate_json(self._earlier[_file_name(name)].read_bytes())[0]
        except (KeyError, ValidationError):
            return None

    def put(self, name: str, entry: Entry) -> None:
        """Stores the entry for a later command."""
        if self._folder:
            (self._folder / _file_name(name)).write_bytes(self._adapter.dump_json((entry,)))


def _file_name(name: str) -> str:
    return f"{digest(__version__, name)}.json"
