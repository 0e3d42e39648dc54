"""Splits and folds, by subject. What a table says stands; the rest is drawn, seeded and spread over the sites."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from prostaray.data.cases import Case, Split
from prostaray.errors import InputError


def assign(
    cases: Sequence[Case],
    folds: int,
    seed: int,
    shares: Mapping[Split, float],
    labelled: Sequence[Collection[str]] = (),
) -> list[Case]:
    """Gives every case a split, and every training case a fold. `shares` are the splits to draw if none is given.

    `labelled` are each case's further structures, which are spread over the folds before the sites are.
    """
    structures_of: dict[str, set[str]] = defaultdict(set)
    for case, names in zip(cases, labelled, strict=False):
        structures_of[case.subject].update(names)
    counts = Counter(name for names in structures_of.values() for name in names)
    split_of = {case.subject: case.split for case in cases if case.split}
    fold_of = {case.subject: case.fold for case in cases if case.fold is not None}
    site_of = {case.subject: case.site for case in cases}
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(sorted(site_of)).tolist()
    # Every n-th subject of this order is a sample stratified by site and by given fold.
    pool = sorted(
        (s for s in shuffled if split_of.get(s, "train") == "train"),
        key=lambda s: (sorted((counts[name], name) for name in structures_of[s]), site_of[s], fold_of.get(s, 0)),
    )

    labels = sorted({fold_of[subject] for subject in pool if subject in fold_of})
    if any(subject not in fold_of for subject in pool):
        labels += [label for label in range(folds) if label not in labels][: max(folds - len(labels), 0)]
    missing = {
        split: max(1, round(share * len(pool))) for split, share in shares.items() if split not in split_of.values()
    }
    needed = max(len(labels), 2) + sum(missing.values())
    if len(pool) < needed:
        raise InputError(
            f"Too few subjects: {len(pool)} are left for training, and "
            f"{' and '.join([f'{max(len(labels), 2)} folds', *missing])} need {needed}. "
            "Add subjects, or use --set folds=N. If different patients share a Patient ID, add a `subject` column."
        )
    needed_to_learn = {one for name in counts for one in [s for s in pool if name in structures_of[s]][:2]}
    for split, count in missing.items():
        free = [subject for subject in pool if subject not in needed_to_learn] or pool
        drawn = {free[int(place)] for place in (np.arange(count) + rng.random()) * len(free) / count}
        split_of |= dict.fromkeys(drawn, split)
        pool = [subject for subject in pool if subject not in drawn]

    sizes = Counter(fold_of[subject] for subject in pool if subject in fold_of)
    for subject in pool:
        if subject not in fold_of:
            fold_of[subject] = min(labels, key=sizes.__getitem__)
            sizes[fold_of[subject]] += 1
    if len(sizes) < 2:
        raise InputError("The `fold` column puts every training subject in one fold. Give at least two, or remove it.")
    for name in counts:
        if len({fold_of[subject] for subject in pool if name in structures_of[subject]}) < 2:
            raise InputError(
                f"The structure {name} is labelled in fewer than two folds, so a fold would never see it. "
                "Label it in more subjects, or leave it out of --learn."
            )
    training = set(pool)
    return [
        replace(case, split="train", fold=fold_of[case.subject])
        if case.subject in training
        else replace(case, split=split_of[case.subject], fold=None)
        for case in cases
    ]
