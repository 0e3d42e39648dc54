"""Change a result's review. Each function is called under the lock of its slot, and ends in one atomic write."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from prostaray.errors import InputError
from prostaray.runs.results.corrections import MASK_KINDS, Current, mask_digests, measures
from prostaray.runs.results.records import Edit, Record, sha256_of
from prostaray.runs.results.saved import Saved, load_masks, save_masks

MOST_STEPS = 100


def add_edit(now: Current, saved: Saved, structure: str) -> list[str]:
    """Makes these masks the result's, after a person has changed this structure. Returns notes for that person."""
    record, notes = _taken_over(now)
    saved = _marked(saved, [*now.by_hand, structure])
    _append(record, save_masks(now.slot, record, "edit", saved))
    _commit(now, record, saved)
    return notes


def restore_models(now: Current) -> list[str]:
    """Goes back to the model's own masks, as a step that can be undone."""
    if not now.record.model_masks:
        raise InputError("The model's own mask of this case was replaced before it could be kept.")
    record, notes = _taken_over(now)
    _append(record, record.model_masks)
    _commit(now, record, load_masks(now.slot, record, record.model_masks))
    return notes


def step(now: Current, direction: int) -> list[str]:
    """Undoes a change with -1, and makes it again with 1."""
    if not can_step(now, direction):
        return []
    record, notes = _taken_over(now)
    review = record.review
    review.position += direction
    _commit(now, record, load_masks(now.slot, record, review.history[review.position]))
    return notes


def can_step(now: Current, direction: int) -> bool:
    """Whether there is anything to undo, or to make again. An edit in another program is a step too."""
    review = now.record.review
    if now.from_files:
        return direction < 0 and bool(review.history or now.record.model_masks)
    return 0 <= review.position + direction < len(review.history)


def decide(now: Current, decision: Literal["accepted", "rejected"] | None, note: str) -> None:
    """Accepts or rejects the masks as they are, or takes that back."""
    record = now.record.model_copy(deep=True)
    review = record.review
    review.decision, review.decided_on, review.note = decision, dict(now.digests), note
    review.revision += 1
    now.slot.save(record, now.record)


def _taken_over(now: Current) -> tuple[Record, list[str]]:
    """A copy of the record whose history ends in the present masks. What another program wrote is copied first."""
    slot, record = now.slot, now.record.model_copy(deep=True)
    review = record.review
    review.revision += 1
    if not review.history and record.model_masks:
        review.history = [record.model_masks]
    if now.from_files:
        _append(record, save_masks(slot, record, "outside", _marked(now.saved, now.by_hand)))
    masks = [
        name for name, own in record.files.items() if own.kind in (*MASK_KINDS, "") and now.states[name] != "missing"
    ]
    if not any(now.states[name] == "changed" for name in masks):
        return record, []
    kept = slot.place / f"before-step-{review.revision}"
    for name in masks:
        (kept / name).write_bytes((slot.folder / name).read_bytes())
        own = record.files[name]
        own.sha256, own.stamp, own.shows, own.from_correction = sha256_of(kept / name), None, "", True
    return record, [f"The files that another program wrote are kept in {kept}"]


def _marked(saved: Saved, by_hand: Sequence[str]) -> Saved:
    return Saved(saved.masks, {**saved.working, "by_hand": np.isin(sorted(saved.masks), by_hand)})


def _append(record: Record, name: str) -> None:
    review = record.review
    review.history = [*review.history[: review.position + 1], name][-MOST_STEPS:]
    review.position = len(review.history) - 1


def _commit(now: Current, record: Record, saved: Saved) -> None:
    marks = saved.working.get("by_hand", ())
    by_hand = [name for name, is_marked in zip(sorted(saved.masks), marks, strict=False) if is_marked]
    record.review.edit = Edit(digests=mask_digests(saved.masks), measures=measures(saved.masks), by_hand=by_hand)
    for own in record.files.values():
        own.superseded = True
    now.slot.save(record, now.record)
