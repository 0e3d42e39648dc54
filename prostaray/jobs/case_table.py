"""Write the cases of a folder as a table to edit."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from prostaray.data.cases import Case
from prostaray.data.formats.tables import write_csv
from prostaray.data.names import is_raster, is_within, relative_path
from prostaray.errors import InputError
from prostaray.storage.location import Location


def require_new_table(file: Location) -> None:
    """Refuses a name that is taken, or is not that of a CSV file."""
    if not file.name.lower().endswith(".csv") or file.exists():
        raise InputError(f"Cannot write the table as {file}. Give --out a new name that ends in .csv.")


def write_case_table(cases: Sequence[Case], file: Location) -> None:
    """Where a study has several candidates, its `series` is left empty, and `candidates` lists them."""

    def path(place: Location | None) -> str:
        return (
            ""
            if place is None
            else relative_path(place, file.parent) or "."
            if is_within(place, file.parent)
            else str(place)
        )

    shared, rows = Counter(case.image for case in cases), []
    for case in cases:
        image = case.image.parent if case.image.member else case.image
        row = {"case": case.name, "subject": case.subject, "image": path(image), "mask": path(case.mask)}
        row |= {f"image.{own.name}": path(own.image) for own in case.listed_channels if own.is_column}
        row |= {f"mask.{name}": path(own) for name, own in case.structure_files}
        known = {
            "spacing_mm": case.spacing_mm and " x ".join(map(str, case.spacing_mm)),
            "position": case.position_mm,
            "structure": case.structure,
            "labels": "+".join(map(str, case.labels)) if isinstance(case.labels, tuple) else case.labels,
            "channel": case.channel,
        }
        row |= {column: str(value) for column, value in known.items() if value is not None} | case.groups
        rows.append(row | _series(case, shared[case.image] > 1 or case.image.member != ""))
    write_csv(rows, file)


def _series(case: Case, is_shared: bool) -> dict[str, str]:
    if is_raster(case.image):
        return {}
    from prostaray.data.formats.dicom.series import candidates, choose_series, files_of, sort_into_series

    found = []
    with suppress(InputError):
        found = [one for one in sort_into_series(files_of(case))[0] if one.is_image]
        series = choose_series(found, case.series, "")
        # In a folder of several studies, or without numbers of their own, only the UID tells series apart.
        is_numbered = (
            not is_shared and series.number.isdecimal() and sum(one.matches(series.number) for one in found) == 1
        )
        return {"series": series.number if is_numbered else series.uid, "candidates": series.label}
    listed = (one.label + f" = {one.uid}" * is_shared for one in candidates(found) or found)
    return {"series": "", "candidates": "; ".join(listed)}
