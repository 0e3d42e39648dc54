"""What goes on the report of a run or an evaluation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from prostaray.evaluation.fine_tuning import verdict_in_words
from prostaray.evaluation.pictures import PICTURE_BUDGET_BYTES, Picture, Window, draw, draw_whole
from prostaray.evaluation.report import charts
from prostaray.evaluation.report.charts import Curves
from prostaray.evaluation.report.html import LABELS
from prostaray.evaluation.scoring import CaseScore, Row, by_structure
from prostaray.evaluation.slices.scoring import STAGES, SliceExample, UltrasoundResults
from prostaray.evaluation.summary import levels_by_column, volumes_ml
from prostaray.runs.summary import FineTuning

MOST_SHOWN = 12  # cases of each further structure
CHARTED = ("dsc", "abd_mm", "hd95_mm")


def report_view(
    summary: Mapping[str, Any],
    groups: Mapping[str, Sequence[CaseScore]],
    curves: Curves,
    ultrasound: UltrasoundResults | None,
    fine_tuning: FineTuning | None,
) -> dict[str, Any]:
    """All that the report shows, with its charts drawn."""
    scores = sorted((score for members in groups.values() for score in members), key=_most_urgent_first)
    cases = _within_picture_budget(scores)
    has_curves = any(points for fold in curves.values() for points in fold.values())
    return {
        "summary": summary,
        "groups": {name: _group_view(members, summary["groups"][name]) for name, members in groups.items()},
        "curves": charts.learning_curves(curves) if has_curves else None,
        "cases": cases,
        "without_pictures": sum(
            len(score.pictures) != len(case.pictures) for score, case in zip(scores, cases, strict=True)
        ),
        "ultrasound": _ultrasound_view(ultrasound) if ultrasound else None,
        "fine_tuning": fine_tuning,
        "verdict": fine_tuning and verdict_in_words(fine_tuning),
    }


def _most_urgent_first(score: CaseScore) -> tuple[bool, float, str]:
    return not score.flagged, math.inf if score.outcome == "rightly empty" else score.whole["dsc"], score.case


def _within_picture_budget(scores: Sequence[CaseScore]) -> list[CaseScore]:
    kept, spent = [], 0
    for score in scores:
        spent += sum(picture.size_bytes for picture in score.pictures)
        kept.append(score if spent <= PICTURE_BUDGET_BYTES else replace(score, pictures=()))
    return kept


def _group_view(scores: Sequence[CaseScore], figures: Mapping[str, Any]) -> dict[str, Any]:
    ranked = sorted((s for s in scores if s.outcome != "rightly empty"), key=lambda score: score.whole["dsc"])
    places = {"Worst": 0, "Median": len(ranked) // 2, "Best": -1} if len(ranked) > 2 else {}
    by_region = {
        region: [score.regions[region] for score in scores if region in score.regions] for region in figures["regions"]
    }
    volumes = figures["volume_agreement"]
    return {
        "showcase": {label: ranked[place] for label, place in places.items()}
        or {f"Case {index + 1}": score for index, score in enumerate(ranked)},
        "structures": {
            name: sorted((one for one in members if one.pictures), key=lambda score: score.whole["dsc"])[:MOST_SHOWN]
            for name, members in by_structure(scores).items()
        },
        "regions": _distributions(by_region) if len(ranked) > 1 else None,
        "columns": {
            column: _distributions({level: [score.whole for score in members] for level, members in levels.items()})
            for column, levels in levels_by_column(scores).items()
        },
        "volumes": volumes
        and charts.volume_agreement(volumes_ml(scores), volumes["bias_ml"], volumes["limits_of_agreement_ml"]),
    }


def _distributions(levels: Mapping[str, Sequence[Row]]) -> bytes:
    return charts.distributions(
        {LABELS[metric]: {level: [row[metric] for row in rows] for level, rows in levels.items()} for metric in CHARTED}
    )


def _ultrasound_view(results: UltrasoundResults) -> dict[str, Any]:
    return {
        "stages": STAGES,
        "neighbours": [
            [draw_whole("image", image), *(draw_whole(f"affinity {weight:.3g}", other) for other, weight in nearest)]
            for image, nearest in results.neighbours
        ],
        "examples": [(example, _example_pictures(example)) for example in results.examples],
    }


def _example_pictures(example: SliceExample) -> list[Picture]:
    certainty = Window.around(example.reference, example.spacing_mm).jpeg(example.certainty, 220)
    return [Picture("certainty map", certainty)] + [
        draw(method, example.image, {"reference": example.reference, "predicted": mask}, example.spacing_mm, 220)
        for method, mask in example.masks.items()
    ]
