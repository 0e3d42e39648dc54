"""The ultrasound paper's tables and tests, over the slices that have a gland."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from prostaray.evaluation.slices.scoring import ENSEMBLE, FULL, ONE_CNN, STAGES, SliceScore, UltrasoundResults
from prostaray.evaluation.statistics import paired_t_p, standard_deviation, subject_means
from prostaray.geometry.regions import SECTIONS

ALL, REFINED = "all", "refined"
STAGE_PAIRS = ((ENSEMBLE, ONE_CNN), (FULL, ONE_CNN), (FULL, ENSEMBLE))


def summarise_slices(results: UltrasoundResults) -> dict[str, Any]:
    """The `ultrasound` part of the summary."""
    methods = list(dict.fromkeys(row.method for row in results.slices))
    pairs = [*((FULL, baseline) for baseline in methods if baseline not in STAGES), *STAGE_PAIRS]
    with_gland = [row for row in results.slices if row.has_gland]
    subsets = {
        ALL: with_gland,
        **{section: [row for row in with_gland if row.section == section] for section in SECTIONS},
        REFINED: [row for row in with_gland if row.refined],
    }
    by_method = {
        name: {method: [row for row in rows if row.method == method] for method in methods}
        for name, rows in subsets.items()
        if rows
    }
    return {
        "methods": {method: {name: _figures(rows[method]) for name, rows in by_method.items()} for method in methods},
        "paired_tests": [
            {"method": method, "against": other, "images": name} | _paired(rows[method], rows[other])
            for method, other in pairs
            if method in methods and other in methods
            for name, rows in by_method.items()
            if name != REFINED or (method, other) == (FULL, ENSEMBLE)
        ],
        "gland_free": {method: _gland_free(results.slices, method) for method in methods},
        "explained_variance": {section: float(share) for section, share in results.explained_variance.items()},
        "tuned": dict(results.tuned),
        "optimistic_fold_dsc": {str(fold): float(dsc) for fold, dsc in results.fold_scores.items()},
    }


def _figures(rows: Sequence[SliceScore]) -> dict[str, Any]:
    dsc, hd_mm = [row.dsc for row in rows], [row.hd_mm for row in rows]
    return {
        "n": len(rows),
        "missed": sum(row.outcome == "missed" for row in rows),
        "dsc": float(np.mean(dsc)),
        "dsc_sd": standard_deviation(dsc),
        "hd_mm": float(np.mean(hd_mm)),
        "hd_sd_mm": standard_deviation(hd_mm),
        "hd_p95_across_images_mm": float(np.percentile(hd_mm, 95)),
    }


def _paired(rows: Sequence[SliceScore], others: Sequence[SliceScore]) -> dict[str, Any]:
    partner = {(other.case, other.slice): other for other in others}
    subjects = [row.subject for row in rows]
    tests: dict[str, Any] = {"n": len(rows), "subjects": len(set(subjects))}
    for metric in ("dsc", "hd_mm"):
        differences = [getattr(row, metric) - getattr(partner[row.case, row.slice], metric) for row in rows]
        tests[metric] = {
            "difference": float(np.mean(differences)),
            "p_by_image": paired_t_p(differences),
            "p_by_subject": paired_t_p(subject_means(differences, subjects)),
        }
    return tests


def _gland_free(rows: Sequence[SliceScore], method: str) -> dict[str, Any]:
    contoured = [row.outcome == "false contour" for row in rows if row.method == method and not row.has_gland]
    share = float(np.mean(contoured)) if contoured else None
    return {"slices": len(contoured), "contoured": sum(contoured), "share_contoured": share}
