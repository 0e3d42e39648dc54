"""The report's tables as CSV and its figures as SVG, for a paper."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from prostaray.data.formats.tables import csv_bytes
from prostaray.data.structures import MAIN, structure_key
from prostaray.evaluation.pictures import Picture, as_svg
from prostaray.models.settings import flattened
from prostaray.storage.location import Location

FOLDER = "report-files"
OURS = re.compile(r"table-.*\.csv|figure-.*\.svg")
Row = dict[str, Any]


def write_report_files(folder: Location, summary: Mapping[str, Any], view: Mapping[str, Any], methods: str) -> None:
    """`view` is what the report shows. Tables and figures of an earlier report go."""
    files = {f"table-{name}.csv": csv_bytes(rows) for name, rows in _tables(summary).items() if rows}
    files |= {f"figure-{name}.svg": content for name, content in _figures(view) if content}
    for old in (folder / FOLDER).files(recursive=False):
        if OURS.fullmatch(old.name) and old.name not in files:
            old.delete()
    for name, content in (files | {"methods.md": methods.encode()}).items():
        (folder / FOLDER / name).write_bytes(content)


def _tables(summary: Mapping[str, Any]) -> dict[str, list[Row]]:
    parts = [
        ({"group": name, "structure": structure}, own)
        for name, group in summary["groups"].items()
        for structure, own in {MAIN: group, **group["structures"]}.items()
        if own["cases"]
    ]
    ultrasound, tuned = summary.get("ultrasound", {}), summary.get("fine_tuning") or {}
    return {
        "regions": [
            row
            for key, own in parts
            for name, figures in own["regions"].items()
            for row in _metrics(key | {"region": name}, figures)
        ],
        "groups": [
            row
            for key, own in parts
            for column, levels in own["columns"].items()
            for value, figures in levels.items()
            for row in _metrics(key | {"column": column, "value": value}, figures)
        ],
        "volumes": [_flat(key | own["volume_agreement"]) for key, own in parts if own["volume_agreement"]],
        "detection": [key | own["detection"] for key, own in parts if own["detection"]],
        "ultrasound-methods": [
            {"method": method, "section": section} | figures
            for method, sections in ultrasound.get("methods", {}).items()
            for section, figures in sections.items()
        ],
        "ultrasound-tests": list(map(_flat, ultrasound.get("paired_tests", ()))),
        "ultrasound-gland-free": [{"method": method} | own for method, own in ultrasound.get("gland_free", {}).items()],
        "fine-tuning": [_flat({key: value for key, value in tuned.items() if key != "source_by_case"})]
        if tuned
        else [],
    }


def _metrics(key: Row, figures: Mapping[str, Row]) -> Iterator[Row]:
    for metric, figure in figures.items():
        yield _flat(key | {"metric": metric, "n": figure["n"]} | figure | {"ci95": figure["ci95"] or [None, None]})


def _flat(row: Mapping[str, Any]) -> Row:
    """An interval becomes two columns."""
    cells: Row = {}
    for key, value in flattened(row):
        cells |= {f"{key}_low": value[0], f"{key}_high": value[1]} if isinstance(value, list) else {key: value}
    return cells


def _figures(view: Mapping[str, Any]) -> Iterator[tuple[str, bytes | None]]:
    def row(pictures: tuple[Picture, ...]) -> bytes | None:
        return as_svg(pictures).encode() if pictures else None

    for name, group in view["groups"].items():
        key = structure_key(name).replace("_", "-")
        yield f"{key}-regions", group["regions"]
        yield f"{key}-volumes", group["volumes"]
        yield from ((f"{key}-by-{structure_key(column)}", chart) for column, chart in group["columns"].items())
        yield from (
            (f"{key}-contours-{structure_key(label)}", row(own.pictures)) for label, own in group["showcase"].items()
        )
    yield "learning-curves", view["curves"]
