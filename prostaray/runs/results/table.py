"""results.csv: a row for each record in an output folder, and the columns that the user added."""

import csv
from collections.abc import Iterable
from urllib.parse import quote, unquote

from prostaray.data.formats.tables import read_csv, write_csv
from prostaray.data.names import is_within, relative_path
from prostaray.errors import InputError
from prostaray.runs.results.corrections import current
from prostaray.runs.results.records import FOLDER, Result, records_in, upgrade_receipts
from prostaray.storage.location import Location
from prostaray.storage.locks import exclusive

RESULTS = "results.csv"
COLUMNS = [name for name in Result.model_fields if name not in ("outputs", "slices", "notes")]
SUBFOLDERS = f"{FOLDER}/subfolders"
Row = dict[str, object]


def prepare_folder(out: Location, folders: Iterable[Location]) -> None:
    """Readies the folders that outputs will go to, and notes those below `out` so that the table finds them."""
    for folder in {out, *folders}:
        if (folder / FOLDER).exists():
            with exclusive(folder / FOLDER):
                upgrade_receipts(folder)
        if folder != out:
            (out / SUBFOLDERS / quote(relative_path(folder, out), safe="")).write_text("")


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


def rebuild_table(out: Location) -> None:
    """Writes the table anew from the records, as their files are now."""
    with exclusive(out / FOLDER):
        written = None
        # Where there are no locks, another writer's table may have replaced ours. The last to look sees every record.
        while (rows := _rows(out)) and rows != written:
            write_csv(written := rows, out / RESULTS)
            if out.is_local:
                break


def _rows(out: Location) -> list[Row]:
    folders = [out, *(out / unquote(mark.name) for mark in (out / SUBFOLDERS).files())]
    records = [(record, folder) for folder in folders for record in records_in(folder)]
    earlier = {(row["input"], row["case"]): row for row in read_table(out)}
    # The scans or the folder may have moved since a row was written.
    by_file = {(row["case"], row.get("output", "").rpartition("/")[2]): key for key, row in earlier.items()}
    finished = {record.key for record, _ in records if record.files}
    recorded = {record.key for record, _ in records}
    rows: list[Row] = []
    unmatched = dict(earlier)
    for record, folder in records:
        moved = [key for name in record.files if (key := by_file.get((record.key[1], name))) and key not in recorded]
        moved = [key for key in moved if not _is_another_file(Location.parse(earlier[key]["output"]), folder, out)]
        key = moved[0] if moved and record.key not in earlier else record.key
        row = earlier.get(key, {})
        if record.files or not (
            record.key in finished or (row.get("output") and Location.parse(row["output"]).exists())
        ):
            unmatched.pop(key, None)
            result = current(record, folder, trust_stamps=True).result
            rows.append({name: _cell(getattr(result, name)) for name in (*COLUMNS, *(result.model_extra or ()))})
            rows[-1] |= {name: cell for name, cell in row.items() if name not in rows[-1]}
    # A row without a record, as in a folder that was copied without its hidden files, stays as it is.
    rows += [{**dict.fromkeys(COLUMNS, ""), **row} for row in unmatched.values()]
    return sorted(rows, key=lambda row: (str(row["input"]), str(row["case"]), str(row["output"])))


def _is_another_file(output: Location, folder: Location, out: Location) -> bool:
    """Whether a row's output has only the name of one in this folder."""
    return is_within(output, out) and output.parent != folder and output.exists()


def _cell(value: object) -> object:
    if isinstance(value, list):
        return "; ".join(value)
    return str(value).lower() if isinstance(value, bool) else value
