"""CSV files that we write for spreadsheets, and read back."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from prostaray.storage.location import Location

# A spreadsheet runs a cell that starts like this as a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


def write_csv(rows: Sequence[Mapping[str, object]], destination: Location) -> None:
    """Writes the rows: see `csv_bytes`."""
    destination.write_bytes(csv_bytes(rows))


def csv_bytes(rows: Sequence[Mapping[str, object]]) -> bytes:
    """The rows as CSV. Columns come in the order in which they first occur. None and NaN are empty cells."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def read_csv(source: Location) -> list[dict[str, str]]:
    """The rows of a file from `write_csv`, as text."""
    rows = csv.DictReader(io.StringIO(source.read_bytes().decode("utf-8-sig"), newline=""), restval="")
    return [{_text(column): _text(cell) for column, cell in row.items() if column is not None} for row in rows]


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if FORMULA.match(value) and not re.fullmatch(r"-[\d.]+(e[-+]?\d+)?", value) else value
    return "" if value is None or value != value else value


def _text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
