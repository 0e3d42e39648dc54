"""Case tables, as spreadsheets save them or as Parquet."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any, get_args
from zipfile import BadZipFile

from prostaray.data.cases import Case, Channel, Split
from prostaray.data.names import (
    TABLE_SUFFIXES,
    as_file_name,
    case_name,
    collision_key,
    is_within,
    relative_path,
    suffix,
)
from prostaray.data.options import parse_labels, parse_spacing
from prostaray.data.structures import structure_key
from prostaray.errors import InputError
from prostaray.storage.location import Location

DELIMITERS = ",;\t|"
ALIASES = {"position_mm": "position"}
# What R, pandas, databases and spreadsheets write for an empty cell.
MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-"}

Rows = list[tuple[int, list[str]]]  # each with its row number as a spreadsheet shows it


def read_case_table(table: Location) -> tuple[list[Case], list[str]]:
    """The cases of the rows that can be understood, and what is wrong with the others."""
    read = {".parquet": _parquet_rows, ".xlsx": _workbook_rows}.get(suffix(table.name, TABLE_SUFFIXES), _rows)
    ((_, titles), *rows), delimiter = read(table)
    header = [column_name(title) for title in titles]
    if repeated := [column for column, count in Counter(header).items() if column and count > 1]:
        raise InputError(f"{table} has more than one column named `{repeated[0]}`. Rename or delete one.")
    parsers = _parsers(decimal_commas=delimiter != ",")
    cases, problems, unnamed = [], [], []
    for number, cells in rows:
        if not any(cells) or cells == titles:
            continue
        row = {column: cell for column, cell in zip_longest(header, cells, fillvalue="") if column}
        faults = []
        if any(cells[len(header) :]):
            faults.append(f"it has more cells than the header. Put quotes around a value with '{delimiter}' in it.")
        if any("\0" in cell for cell in cells):
            faults.append("it holds a NUL character. Type the row again.")
        fields = {}
        for column, parse in parsers.items():
            if (cell := row.pop(column, "")) and cell.lower() not in MISSING:
                try:
                    fields["position_mm" if column == "position" else column] = parse(cell)
                except InputError as error:
                    faults.append(f"in `{column}`, {error}")
        name, subject, image, mask = (row.pop(column, "") for column in ("case", "subject", "image", "mask"))
        mask = "" if mask.lower() in MISSING else mask
        if not (image if "image" in header else mask):
            faults.append("it names no file. Fill in the path, or delete the row.")
        row = {column: "" if cell.lower() in MISSING and column != "site" else cell for column, cell in row.items()}
        if "subject" in header and not subject:
            faults.append("`subject` is empty. Fill it in: it keeps a patient's images in one fold.")
        problems += [f"{table}, row {number}{f' ({name})' if name else ''}: {fault}" for fault in faults]
        if not faults:
            scan, labels = (table.parent / path.replace("\\", "/") for path in (image or mask, mask))
            channels = enumerate(_files(row, "image", table).items(), 1)
            fields["listed_channels"] = tuple(
                Channel(own, index, file, is_column=True) for index, (own, file) in channels
            )
            fields["structure_files"] = tuple(_files(row, "mask", table).items())
            typed = zip_longest(titles, cells[: len(titles)], fillvalue="")
            fields["cells"] = {title: cell for title, cell in typed if title and column_name(title) != "case"}
            cases.append(Case(name, subject, scan, labels if mask else None, columns=row, **fields))
            unnamed += [] if name else [scan]
    return _named(cases, unnamed, table.parent), problems


def described_by(case: Case, cells: Mapping[str, str]) -> Case:
    """The case, with the subject, fold, split and further columns of a row that names no files."""
    row = {column_name(title): "" if cell.lower() in MISSING else cell.strip() for title, cell in cells.items()}
    fold, split, subject = (row.pop(column, "") for column in ("fold", "split", "subject"))
    given: dict[str, Any] = {"fold": _whole_number(fold) if fold else None, "split": _split(split) if split else None}
    return replace(case, subject=subject, columns=row, **given)


def _files(row: dict[str, str], kind: str, table: Location) -> dict[str, Location | None]:
    """Takes the columns such as `mask.pz` out of the row."""
    columns = [column for column in row if column.startswith(f"{kind}.")]
    cells = {structure_key(column[len(kind) :]): row.pop(column) for column in columns}
    if len(cells) < len(columns):
        raise InputError(f"Two of the columns {', '.join(columns)} in {table} mean the same. Remove one.")
    return {name: table.parent / cell.replace("\\", "/") if cell else None for name, cell in cells.items()}


def _named(cases: list[Case], unnamed: list[Location], folder: Location) -> list[Case]:
    """A row without a case name takes its file's, with the subfolders where several files share it."""
    counts = Counter(collision_key(case_name(image.name)) for image in unnamed)
    named = []
    for case in cases:
        name = as_file_name(case.name) or case_name(case.image.name)
        if not case.name and counts[collision_key(name)] > 1:
            inside = is_within(case.image, folder)
            path = relative_path(case.image, folder) if inside else f"{case.image.parent.name}/{case.image.name}"
            name = case_name(path).replace("/", "_")
        named.append(replace(case, name=name))
    return named


def column_name(title: str) -> str:
    """A heading as it is known here: `Spacing (mm)` is `spacing_mm`."""
    column = re.sub(r"[\s_()\[\]-]+", "_", title.lower()).strip("_")
    return ALIASES.get(column, column)


def _is_header(cells: list[str]) -> bool:
    return bool({"image", "mask"} & set(map(column_name, cells)))


def _no_header(table: Location) -> InputError:
    return InputError(
        f"{table} has no header row with an `image` column. A case table has the columns case, subject, image and mask."
    )


def _rows(table: Location) -> tuple[Rows, str]:
    """From the header down, with the delimiter that splits the header best."""
    try:
        text = table.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{table} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    readings = []
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text + "\n\n", newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(number, [cell.strip() for cell in cells]) for number, cells in enumerate(reader, 1)]
        except csv.Error as error:
            raise InputError(f"Cannot read {table}: {error}. Check its quotes, and save it as CSV again.") from error
        start = next((index for index, (_, cells) in enumerate(rows) if _is_header(cells)), None)
        if start is not None:
            readings.append((rows[start:], delimiter))
    if not readings:
        raise _no_header(table)
    rows, delimiter = max(readings, key=lambda reading: len(reading[0][0][1]))
    # The empty line added above comes back as a row, unless a quote swallowed the rest of the table.
    if rows[-1][1]:
        raise InputError(f"{table}, row {rows[-1][0]}: a quote is never closed. Check its quotes.")
    return rows, delimiter


def _parquet_rows(table: Location) -> tuple[Rows, str]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        content = parquet.ParquetFile(pa.BufferReader(table.read_bytes())).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {table} as Parquet: {error} Save it again.") from error
    if not _is_header(content.column_names):
        raise _no_header(table)
    rows = [content.column_names, *([_text(value) for value in row.values()] for row in content.to_pylist())]
    return list(enumerate(rows)), ","


def _workbook_rows(table: Location) -> tuple[Rows, str]:
    import openpyxl

    try:
        sheets = openpyxl.load_workbook(io.BytesIO(table.read_bytes()), read_only=True, data_only=True).worksheets
        found = {}
        for sheet in (sheet for sheet in sheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # some programs state a wrong size
            rows = [(number, [_shown(cell) for cell in row]) for number, row in enumerate(sheet.iter_rows(), 1)]
            if headers := [index for index, (_, cells) in enumerate(rows) if _is_header(cells)]:
                found[sheet.title] = rows[headers[0] :]
    except (BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise InputError(f"Cannot read {table} as an Excel workbook. Save it again, without a password.") from error
    if len(found) > 1:
        raise InputError(
            f"{table} has a case table on the sheets {' and '.join(found)}. Save one as a file of its own."
        )
    if not found:
        raise _no_header(table)
    return found.popitem()[1], ","


def _shown(cell: Any) -> str:
    """A number that is formatted as 007 keeps its zeros."""
    is_padded = isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format)
    return _text(cell.value).zfill(len(cell.number_format) if is_padded else 0)


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value).strip()


def _parsers(decimal_commas: bool) -> dict[str, Callable[[str], Any]]:
    return {
        "fold": _whole_number,
        "split": _split,
        "spacing_mm": lambda cell: _spacing(cell, decimal_commas),
        "position": _number,
        "series": str,
        "structure": str,
        "labels": parse_labels,
        "channel": _whole_number,
    }


def _number(cell: str) -> float:
    try:
        number = float(cell.replace(",", ".").replace("−", "-").removesuffix("mm"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"'{cell}' is not a number. Write it as 2 or 2.5.")
    return number


def _whole_number(cell: str) -> int:
    number = _number(cell)
    if not number.is_integer() or number < 0:
        raise InputError(f"'{cell}' is not a whole number. Count from 0.")
    return int(number)


def _split(cell: str) -> str:
    if cell.lower() not in get_args(Split):
        raise InputError(f"'{cell}' is not a split. Write train, calibration or test.")
    return cell.lower()


def _spacing(cell: str, decimal_commas: bool) -> tuple[float, ...]:
    """A comma may part X from Y, or a number from its decimals."""
    cell = cell.removesuffix("mm").strip()
    if "." in cell or re.search(r",\s|,\d+,", cell):
        return parse_spacing(cell)
    if not decimal_commas and re.fullmatch(r"[1-9]\d*,[1-9]\d*", cell):
        raise InputError(
            f"'{cell}' may be one number or two. Write {cell.replace(',', '.')} or {cell.replace(',', ' x ')}."
        )
    return parse_spacing(cell.replace(",", "."))
