"""Results that an interrupted run need not compute again, as JSON. They are dropped when the run is finished."""

import base64
import hashlib
import io
from typing import Annotated, Generic, TypeVar

import numpy as np
from pydantic import ConfigDict, PlainSerializer, PlainValidator, TypeAdapter, ValidationError

from prostaray import __version__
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


class Ledger(Generic[Entry]):
    def __init__(self, folder: Location, kind: type[Entry]) -> None:
        # In a tuple, because pydantic takes no configuration for a bare dataclass.
        self._folder, self._adapter = folder, TypeAdapter(tuple[kind], config=_JSON)  # type: ignore[valid-type]
        self._earlier = set(folder.files())

    def get(self, name: str) -> Entry | None:
        """None also for an entry that is damaged, or another release's."""
        try:
            return (
                self._adapter.validate_json(self._file(name).read_bytes())[0]
                if self._file(name) in self._earlier
                else None
            )
        except ValidationError:
            return None

    def put(self, name: str, entry: Entry) -> None:
        self._file(name).write_bytes(self._adapter.dump_json((entry,)))

    def _file(self, name: str) -> Location:
        return self._folder / f"{hashlib.sha256(f'{__version__} {name}'.encode()).hexdigest()[:16]}.json"
