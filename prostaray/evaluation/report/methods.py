"""A paragraph of methods, made from a run's record and its summary, with what to cite."""

from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from prostaray.evaluation.scoring import OWN_MASKS, tolerances_mm
from prostaray.evaluation.statistics import RESAMPLES
from prostaray.runs.summary import Summary

if TYPE_CHECKING:
    from prostaray.runs.run_folder import RunRecord


def methods_text(summary: Summary, record: "RunRecord | None") -> str:
    """Markdown. An evaluation has no record, and says only how it scored."""
    cases = list(record.data.cases.values()) if record else []
    splits = {split: [case for case in cases if case.split == split] for split in ("train", "calibration", "test")}
    group = summary.groups[summary.headline_group]
    environment = Environment(loader=PackageLoader(__package__), undefined=StrictUndefined)
    text = environment.get_template("methods.md").render(
        summary=summary,
        record=record,
        group=group,
        counts={split: (len(own), len({case.subject for case in own})) for split, own in splits.items() if own},
        folds=len({case.fold for case in splits["train"]}),
        tolerances=[f"{own:g}" for own in tolerances_mm(group.regions["whole"])],
        own_masks=summary.groups[OWN_MASKS].cases if OWN_MASKS in summary.groups else 0,
        resamples=RESAMPLES,
    )
    # The template breaks its lines for whoever edits it. Paragraphs and items stay apart.
    blocks = (" ".join(block.split()) for block in text.split("¶"))
    return "\n\n".join(filter(None, blocks)) + "\n"
