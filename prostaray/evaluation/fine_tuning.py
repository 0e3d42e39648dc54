"""Whether fine-tuning helped: the new model against its source, on the same held-out cases."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from prostaray.evaluation.scoring import CaseScore
from prostaray.evaluation.statistics import MIN_SUBJECTS, subject_means
from prostaray.runs.summary import FineTuning

COMPARED = ("dsc", "abd_mm")
# A corrected mask keeps much of the source's outline. A new model that is better by about 0.01 then scores 0.02 worse.
HEAD_START_DSC = 0.03


def judge_fine_tuning(
    source: str, before: Mapping[str, Mapping[str, float | None]], scores: Sequence[CaseScore]
) -> FineTuning:
    """`before` has the source's figures by case. The verdict follows the 95% t-interval of the change in DSC."""
    paired = [
        score
        for score in scores
        if score.reference_by != "model" and _is_number(before.get(score.case, {}).get("dsc"))
        if _is_number(score.whole["dsc"])
    ]
    old, new = (
        {metric: np.array([figures[metric] for figures in side], float) for metric in COMPARED}
        for side in ([before[score.case] for score in paired], [score.whole for score in paired])
    )
    gains = subject_means(new["dsc"] - old["dsc"], [score.subject for score in paired]) if paired else np.zeros(0)
    interval = None
    if len(gains) >= MIN_SUBJECTS:
        half = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
        interval = [float(np.mean(gains) - half), float(np.mean(gains) + half)]
    low, high = interval or (0, 0)
    corrected = sum(score.reference_by == "corrected" for score in paired)
    return FineTuning(
        source=source,
        verdict="better"
        if low > 0
        else "worse"
        if high < -HEAD_START_DSC * corrected / max(len(paired), 1)
        else "too few cases to tell",
        cases=len(paired),
        subjects=len(gains),
        corrected=corrected,
        before={metric: float(np.mean(own)) for metric, own in old.items() if paired},
        after={metric: float(np.mean(own)) for metric, own in new.items() if paired},
        dsc_change=float(np.mean(gains)) if paired else None,
        ci95=interval,
        source_by_case={
            case: {metric: own[metric] if _is_number(own[metric]) else None for metric in COMPARED}
            for case, own in before.items()
        },
    )


def verdict_in_words(judged: FineTuning) -> str:
    """The verdict, and what it rests on."""
    text = f"Fine-tuned from {judged.source}: {judged.verdict}."
    if not judged.cases:
        return f"{text} No reference is both new to that model and more than its own mask."
    text += f" DSC {judged.before['dsc']:.3f} before and {judged.after['dsc']:.3f} after, on {judged.cases} held-out"
    text += " case" + "s" * (judged.cases != 1)
    text += " (95% CI of the change {:+.3f} to {:+.3f}).".format(*judged.ci95) if judged.ci95 else "."
    if judged.corrected:
        text += f" Of their references, {judged.corrected} began as a model's mask, which favours that model."
    return text


def _is_number(value: float | None) -> bool:
    return value is not None and not math.isnan(value)
