"""results.csv: a row for each record in an output folder, and the columns that the user added."""

import csv
from collections.abc import Mapping

from prostaray.data.formats.tables import read_csv, write_csv
from prostaray.data.names import is_within
from prostaray.errors import InputError
from prostaray.runs.results.corrections import current
from prostaray.runs.results.lookup import all_records, split_into_series
from prostaray.runs.results.records import FOLDER, Record, Result, Slot
from prostaray.storage.location import Location, last_part
from prostaray.storage.locks import exclusive

RESULTS = "results.csv"
COLUMNS = [name for name in Result.model_fields if name not in ("outputs", "slices", "notes")]
Row = dict[str, object]


def read_table(out: Location) -> list[dict[str, str]]:
    """The rows of the folder's table, if it has one. Another program's results.csv is refused."""
    table = out / RESULTS
    if not table.exists():
        return []
    try:
        rows = read_csv(table)
    except (UnicodeDecodeError, csv.Error):
        rows = []
    if not rows or not {"input", "case", "status"} <= rows[0].keys():
        raise InputError(f"{table} is not a table of `segment`'s results, so it is left alone. Choose another --out.")
    return rows


def has_table(folder: Location) -> bool:
    """Whether the folder has a table of ours."""
    try:
        return bool(read_table(folder))
    except InputError:
        return False


def rebuild_table(out: Location, cells: Mapping[tuple[str, str], Mapping[str, str]] | None = None) -> None:
    """Writes the table anew from the records, as their files are now. `cells` are for the table alone, by record."""
    with exclusive(out / FOLDER):
        written = None
        # Where there are no locks, another writer's table may have replaced ours. The last to look sees every record.
        while (rows := _rows(out, cells or {})) and rows != written:
            write_csv(written := rows, out / RESULTS)
            if out.is_local:
                break


def update_row(out: Location, slot: Slot, key: tuple[str, str]) -> None:
    """Brings one record's row up to date, if the folder has a table. That is far quicker than rebuilding it."""
    with exclusive(out / FOLDER):
        rows, own = read_table(out), [record for record in slot.records() if record.key == key]
        places = [index for index, row in enumerate(rows) if (row["input"], row["case"]) == key]
        if own and len(places) == 1:
            changed = _row(slot, own[0], rows[places[0]])
            write_csv([changed if index in places else row for index, row in enumerate(rows)], out / RESULTS)
            return
    if rows:
        rebuild_table(out)


def _row(slot: Slot, record: Record, earlier: dict[str, str]) -> Row:
    result = current(slot, record, trust_stamps=True).result
    row = {name: _cell(getattr(result, name)) for name in (*COLUMNS, *(result.model_extra or ()))}
    for name, cell in record.cells.items():
        row[f"input_{name}" if name in row else name] = cell
    return row | {name: cell for name, cell in earlier.items() if name not in row}


def _rows(out: Location, cells: Mapping[tuple[str, str], Mapping[str, str]]) -> list[Row]:
    records = all_records(out)
    earlier = {(row["input"], row["case"]): row for row in read_table(out)}
    # The scans or the folder may have moved since a row was written.
    by_file = {(row["case"], last_part(row.get("output", ""))): key for key, row in earlier.items()}
    finished = {record.key for _, record in records if record.files}
    recorded = {record.key for _, record in records}
    split = split_into_series(records)
    rows: list[Row] = []
    unmatched = dict(earlier)
    for slot, record in records:
        folder = slot.folder
        moved = [key for name in record.files if (key := by_file.get((record.key[1], name))) and key not in recorded]
        moved = [key for key in moved if not _is_another_file(Location.parse(earlier[key]["output"]), folder, out)]
        key = moved[0] if moved and record.key not in earlier else record.key
        row = earlier.get(key, {})
        if record.files or not (
            record.key in finished or (row.get("output") and Location.parse(row["output"]).exists())
        ):
            unmatched.pop(key, None)
            rows.append(_row(slot, record, {**row, **cells.get(record.key, {})}))
    # A row without a record, as in a folder that was copied without its hidden files, stays as it is.
    rows += [
        {**dict.fromkeys(COLUMNS, ""), **row}
        for key, row in unmatched.items()
        if row["status"] != "failed" or key not in split
    ]
    return sorted(rows, key=lambda row: (str(row["input"]), str(row["case"]), str(row["output"])))


def _is_another_file(output: Location, folder: Location, out: Location) -> bool:
    """Whether a row's output has only the name of one in this folder."""
    return is_within(output, out) and output.parent != folder and output.exists()


def _cell(value: object) -> object:
    if isinstance(value, list):
        return "; ".join(value)
    return str(value).lower() if isinstance(value, bool) else value
