"""What MLflow should hold, kept in the run folder so that any store can be brought up to it at any time."""

import hashlib
import json
import uuid
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from prostaray.errors import InputError
from prostaray.storage.location import Location

RECORD = "mlflow/record.json"
PARENT = "run"


class RunRecord(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    name: str
    params: dict[str, str] = {}
    metrics: dict[str, float] = {}
    curves: dict[str, dict[int, float]] = {}
    artifacts: dict[str, str] = {}  # digest by name, so that only what changed is sent
    status: str = "RUNNING"


class Record(BaseModel):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)  # tags the MLflow runs, to find them again
    runs: dict[str, RunRecord] = {}  # the parent first
    model: str = ""  # the model folder, relative to the run folder where it is inside

    @classmethod
    def read(cls, file: Location) -> Self:
        try:
            return cls.model_validate_json(file.read_bytes()) if file.exists() else cls()
        except ValidationError as error:
            raise InputError(f"{file} is damaged. Delete it, and MLflow gets a new run.") from error


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys joined by dots, in the characters that every MLflow store accepts."""
    flat = {}
    for key, value in values.items():
        name = prefix + "".join(letter if letter.isalnum() or letter in "_-. " else "_" for letter in str(key))
        flat.update(flatten(value, f"{name}.") if isinstance(value, Mapping) else {name[:240]: value})
    return flat


def digest(*contents: Any) -> str:
    """Of bytes, or of anything that JSON can hold."""
    hashed = hashlib.sha256()
    for content in contents:
        hashed.update(content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode())
    return hashed.hexdigest()[:16]
