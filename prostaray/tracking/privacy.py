"""What of a run's files may go into an MLflow store, which other people may read."""

import io
import json
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from prostaray.data.cases import DEFAULT_GROUPS
from prostaray.data.formats.tables import csv_bytes, read_csv
from prostaray.storage.location import Location


def shareable(file: Location) -> bytes:
    """The file's content with subjects numbered, and without table columns that the user did not group by."""
    if file.name.endswith(".csv"):
        return csv_bytes(_numbered(read_csv(file)))
    if file.name.endswith(".parquet"):
        table = parquet.read_table(pa.BufferReader(file.read_bytes()))
        parquet.write_table(pa.Table.from_pylist(_numbered(table.to_pylist()), table.schema), stream := io.BytesIO())
        return stream.getvalue()
    if not file.name.endswith(".json"):
        return file.read_bytes()
    content = json.loads(file.read_bytes())
    _numbered(list(content.get("data", {}).get("cases", {}).values()))
    if "data" in content:
        content["data"]["address"] = str(Location.parse(content["data"]["address"]))  # without its credentials
    # Format 1 grouped by every column.
    shown = {*DEFAULT_GROUPS, *content.get("group_by", ())}
    for group in content.get("groups", {}).values():
        group["columns"] = {column: levels for column, levels in group["columns"].items() if column in shown}
    return json.dumps(content, indent=1).encode()


def _numbered(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A subject is often a record number."""
    numbers: dict[str, int] = {}
    for row in rows:
        row["subject"] = f"subject {numbers.setdefault(row['subject'], len(numbers) + 1)}"
    return rows
