"""What MLflow should hold of a run or an evaluation. All of it is read from the folder."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from prostaray.models.settings import flattened
from prostaray.runs.run_folder import RunFolder
from prostaray.runs.stored import SOURCES, SUMMARY, kind_of
from prostaray.runs.summary import Group, Summary, read_summary
from prostaray.storage.hashes import digest
from prostaray.storage.location import Location

PARENT = "run"
TRIAL_FIGURES = ("dsc", "hd_mm", "hd_tail_mm")
LONGEST_KEY, LONGEST_PARAM = 240, 6000


@dataclass
class Contents:
    """Of one MLflow run."""

    name: str
    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)


def contents_of(folder: Location) -> tuple[dict[str, Contents], bool]:
    """The parent run first, then one for each fold and tuning trial; and whether the folder is finished."""
    if kind_of(folder) == "run" and (record := RunFolder(folder).read_record()):
        params = record.fixed_settings | {"preset": record.preset, "data": record.data.fingerprint}
        runs, finished = {PARENT: Contents(f"train {record.method}", _params(params))}, record.finished
    else:
        sources = json.loads((folder / SOURCES).read_bytes())
        runs, finished = {PARENT: Contents(f"evaluate {folder.name}", _params(sources))}, (folder / SUMMARY).exists()

    def fold(number: str) -> Contents:
        return runs.setdefault(f"fold {number}", Contents(f"fold {number}", {"fold": number}))

    for plan, curves in RunFolder(folder).checkpoints.curves().items():
        is_fold = plan.startswith("fold")
        own = fold(plan.removeprefix("fold")) if is_fold else runs[PARENT]
        own.curves |= _keyed({name if is_fold else f"{plan} {name}": points for name, points in curves.items()})
    if finished:
        summary = read_summary(folder)
        runs[PARENT].metrics = _metrics(_means(summary))
        runs[PARENT].params |= _params(
            {"tuning": {k: v for k, v in summary.tuning.items() if isinstance(v, str | float | int)}}
        )
        for number, figures in summary.folds.items():
            fold(number).metrics = _metrics(figures)
        for index, row in enumerate(summary.tuning.get("results", ())):
            params = _params({key: value for key, value in row.items() if key not in TRIAL_FIGURES})
            metrics = _metrics({key: row[key] for key in TRIAL_FIGURES})
            runs[f"trial {digest(f'trial {index}', params)}"] = Contents(f"trial {index}", params, metrics)
    return runs, finished


def _means(summary: Summary) -> dict[str, Any]:
    def of(group: Group) -> dict[str, Any]:
        means = {region: {metric: each.mean for metric, each in row.items()} for region, row in group.regions.items()}
        structures = {"structures": {name: of(own) for name, own in group.structures.items()}}
        return means | group.model_dump(include={"cases", "missed", "needs_review", "detection"}) | structures

    groups = {name: of(group) for name, group in summary.groups.items()}
    by_image = {method: rows.get("all") for method, rows in summary.ultrasound.get("methods", {}).items()}
    return {**summary.headline, **groups, "by image": by_image}


def _keyed(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Nested keys joined by dots, in the characters that every MLflow store accepts."""
    return {
        "".join(letter if letter.isalnum() or letter in "_-. " else "_" for letter in key)[:LONGEST_KEY]: value
        for key, value in flattened(tree)
    }


def _params(tree: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: (own if isinstance(own, str) else json.dumps(own))[:LONGEST_PARAM] for key, own in _keyed(tree).items()
    }


def _metrics(tree: Mapping[str, Any]) -> dict[str, float]:
    return {key: float(value) for key, value in _keyed(tree).items() if isinstance(value, float | int)}
