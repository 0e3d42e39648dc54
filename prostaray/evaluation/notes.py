"""What a reader of the figures has to know of some of the cases, in words."""

from collections.abc import Mapping, Sequence

from prostaray.progress import listed

# By the summary's name for each list of cases.
AUTHORS = {"reference_by_model": "model", "reference_corrected": "corrected"}
NOTES = {
    "trained_on": "The model was trained on these cases, so their scores say nothing of its accuracy",
    "reference_by_model": "The reference is the model's own mask, accepted or not, so the case is not in the headline",
    "reference_corrected": "The reference began as a model's mask and was corrected, which flatters that model",
    "identical": "The prediction is the same as the reference, voxel for voxel",
    "other_structure": "The prediction's structure has another name than the reference's",
    "without_prediction": "No prediction, scored as a miss",
    "without_reference": "No reference, not scored",
    "unreadable_reference": "The reference cannot be read, so the means lack these cases",
    "with_errors": "A file cannot be read or is on another grid",
}


def notes_on(findings: Mapping[str, Sequence[str]]) -> list[str]:
    """A sentence for each kind of finding that applies to any case."""
    return [f"{NOTES[kind]} ({len(cases)}): {listed(cases)}." for kind, cases in findings.items() if cases]
