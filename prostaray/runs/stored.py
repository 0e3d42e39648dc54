"""Read a stored record of any format version, and tell what kind of folder holds it."""

import json
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from prostaray.errors import InputError
from prostaray.storage.location import Location
from prostaray.storage.locks import LOCK

Stored = TypeVar("Stored", bound=BaseModel)
Kind = Literal["run", "model", "evaluation", "comparison", "new", "file", "other"]
CONFIG, DESCRIPTION, SUMMARY, COMPARISON = "config.json", "model.json", "summary.json", "comparison.json"
SOURCES = ".scores/sources"  # what an evaluation scores; it is written before anything else
# The record that marks each kind of folder, and a key that tells it from another program's file of that name.
MARKS: dict[Kind, dict[str, str]] = {
    "run": {CONFIG: "format_version"},
    "model": {DESCRIPTION: "format_version"},
    "evaluation": {SOURCES: "predicted", SUMMARY: "prostaray_version"},
    "comparison": {COMPARISON: "other_references"},
}


def kind_of(folder: Location) -> Kind:
    """What the folder is, by its record."""
    if not folder.is_folder():
        return "file" if folder.exists() else "new"
    marked = next((kind for kind in MARKS if _is_marked(folder, kind)), None)
    return marked or ("other" if any(not child.name.startswith(LOCK) for child in folder.children()) else "new")


def require_free(folder: Location, kind: Kind, names: tuple[str, ...]) -> None:
    """Refuses a folder in which these files are not the earlier output of a job of this kind."""
    if (found := kind_of(folder)) == "file":
        raise InputError(f"{folder} is a file. Give --out a folder.")
    if found == "run" and SUMMARY in names:
        raise InputError(f"{folder} is a training run, whose results stay as they are. Choose another --out.")
    if not _is_marked(folder, kind) and (taken := [name for name in names if (folder / name).exists()]):
        raise InputError(f"{folder / taken[0]} is not an earlier {kind}'s, and stays as it is. Choose another --out.")


def read_stored(file: Location, kind: type[Stored], cure: str, upgrade: Callable[[Any], Any] | None = None) -> Stored:
    """Reads a record, and fills in the defaults. `upgrade` brings the content of an earlier format up to date."""
    known = kind.model_fields["format_version"].default
    try:
        content = json.loads(file.read_bytes())
        if (found := content["format_version"]) > known:
            raise InputError(
                f"{file} has format version {found}, and this release reads up to {known}. Upgrade prostaray."
            )
        return kind.model_validate(
            upgrade(content) | {"format_version": known} if upgrade and found < known else content
        )
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged, or was not written by prostaray. {cure}") from error


def write_stored(record: BaseModel, file: Location, **options: Any) -> None:
    """Writes a record as JSON that people can read."""
    file.write_text(json.dumps(record.model_dump(by_alias=True, **options), indent=1) + "\n")


def _is_marked(folder: Location, kind: Kind) -> bool:
    try:
        marks = MARKS[kind].items()
        return any((folder / name).exists() and key in json.loads((folder / name).read_bytes()) for name, key in marks)
    except (ValueError, TypeError):
        return kind in ("run", "model")  # damaged, and still not to be written into
