"""Further structures: how each lies to the gland, its loss, and from probabilities to masks. Both methods use these."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prostaray.models.specification import Specification, Structure
from prostaray.models.stage import Average, Weights

Overlaps = Mapping[tuple[str, str], int]  # the voxels that each two of a case's structures share, "gland" included
# Zones are often drawn apart from the gland, and then agree with it to a DSC of only 0.9.
MIN_TILED_SHARE, MIN_ZONE_INSIDE, MIN_INSIDE, MAX_DISJOINT_OVERLAP = 0.8, 0.7, 0.95, 0.05
MOST_REPEATS, ZONES_WEIGHT, OTHERS_WEIGHT = 4.5, 1.5, 0.5
# A batch with few labelled voxels counts for less, by this share of its glands.
UNLABELLED_SHARE = 0.1


def derived_structures(names: Sequence[str], cases: Sequence[Overlaps]) -> tuple[Structure, ...]:
    """Finds from the training masks which structures divide the gland, lie inside it, or may reach beyond it."""

    def share(one: str, other: str) -> float:
        """Of `one`, the part that lies in `other`, over the cases that label both."""
        both = [case for case in cases if (one, other) in case]
        return sum(case[one, other] for case in both) / max(sum(case[one, one] for case in both), 1)

    def are_disjoint(one: str, other: str) -> bool:
        is_known = any((one, other) in case for case in cases)
        return is_known and max(share(one, other), share(other, one)) <= MAX_DISJOINT_OVERLAP

    zones: list[str] = []
    for name in sorted(names, key=lambda name: -share("gland", name)):
        is_part = share(name, "gland") >= MIN_ZONE_INSIDE and share("gland", name) < MIN_INSIDE
        if is_part and all(are_disjoint(name, zone) for zone in zones):
            zones.append(name)
    if len(zones) < 2 or sum(share("gland", zone) for zone in zones) < MIN_TILED_SHARE:
        zones = []
    return tuple(
        Structure(
            name,
            "divides" if name in zones else "inside" if share(name, "gland") >= MIN_INSIDE else "beyond",
            tuple(other for other in ("gland", *names) if other != name and are_disjoint(name, other)),
        )
        for name in names
    )


def drawing_chances(present: Sequence[Collection[str]]) -> np.ndarray | None:
    """Favours the examples that show a rare structure. None where all are drawn alike."""
    rarity = {name: len(present) / sum(name in own for own in present) for name in set().union(*present)}
    repeats = np.array([min(max([1, *(rarity[name] for name in own)]), MOST_REPEATS) for own in present])
    return repeats / repeats.sum() if np.ptp(repeats) else None


def structures_loss(
    logits: Tensor, targets: Tensor, labelled: Tensor, gland: Tensor, structures: Sequence[Structure], average: Average
) -> Tensor:
    """Logits and targets are (row, structure, ...). `labelled` is (row, structure); a 0 there adds nothing.

    A structure within the gland is learned only there, so a zone's output means "this zone, given the gland".
    """
    voxels, all_glands = gland.numel(), gland.float().mean()
    if gland.is_cpu:  # a GPU would have to stop and say which rows count
        rows = labelled.any(1).nonzero()[:, 0]
        logits, targets, labelled, gland = (own.index_select(0, rows) for own in (logits, targets, labelled, gland))
    logits, gland = logits.float(), gland.float()
    labelled = labelled.float().view(*labelled.shape, *[1] * (gland.ndim - 1))
    zones = [index for index, own in enumerate(structures) if own.relation == "divides"]
    # The zones' own gland counts, where all of them are labelled.
    has_all = torch.stack([labelled[:, index] for index in zones]).prod(0) if zones else gland.new_zeros(())
    zoned = gland.lerp(sum((targets[:, index] for index in zones), torch.zeros_like(gland)).clamp(max=1), has_all)
    total = gland.new_zeros(())
    for index, structure in enumerate(structures):
        target, own = targets[:, index], logits[:, index]
        region = {"divides": zoned, "inside": gland.maximum(target), "beyond": torch.ones_like(gland)}[
            structure.relation
        ]
        known, wanted = region * labelled[:, index], (target / (region + 1e-6)).clamp(max=1)
        is_small = index not in zones or index in zones[2:]  # cross-entropy alone would give up such a structure
        sums = [F.binary_cross_entropy_with_logits(own, wanted, known, reduction="sum"), known.sum()]
        if is_small:
            probability = own.sigmoid()
            sums += [(probability * wanted * known).sum(), ((probability + wanted) * known).sum()]
        glands, entropy, size, *dice_terms = average(torch.cat([all_glands[None], torch.stack(sums) / voxels]))
        entropy = entropy / (size + UNLABELLED_SHARE * glands + 1e-6)
        if index in zones:
            total = total + ZONES_WEIGHT / len(zones) * entropy
        if is_small:
            overlap, both = dice_terms
            total = total + OTHERS_WEIGHT * (
                entropy * (index not in zones) + (both - 2 * overlap) / (both + 1e-3 * glands + 1e-9)
            )
    return total


def structure_masks(
    structures: Sequence[Structure], probabilities: np.ndarray, gland: np.ndarray
) -> dict[str, np.ndarray]:
    """Zones tile the gland exactly. Of two structures that never overlap, the likelier gets a voxel."""
    zones = [index for index, own in enumerate(structures) if own.relation == "divides"]
    likeliest = np.array(zones)[probabilities[zones].argmax(0)] if zones else np.array(-1)
    masks = {"gland": gland}
    for index, own in enumerate(structures):
        inside = likeliest == index if index in zones else probabilities[index] > 0.5
        masks[own.name] = inside & gland if own.relation != "beyond" else inside
    rank = {own.name: probabilities[index] + (index in zones) for index, own in enumerate(structures)}
    rank["gland"] = np.array(3)
    for own in structures:
        for other in own.disjoint_from if own.relation != "divides" else ():
            masks[own.name] = masks[own.name] & ~(masks[other] & (rank[other] >= rank[own.name]))
    return {own.name: masks[own.name] for own in structures}


def carried_over(weights: Weights, before: Specification, after: Specification, wanted: Weights) -> Weights:
    """A source model's weights for a network with other structures or channels.

    `wanted` are that network's fresh weights. Layers named `structures` have rows by structure, and `channels` columns.
    A new channel starts at zero, and so changes nothing at first. A new structure must not: it would hardly learn.
    """
    own = {key: value for key, value in weights.items() if not {"structures", "channels"} & {*key.split(".")}}
    for key, value in wanted.items():
        layer = key.split(".")[-2]
        if layer == "structures":
            old, new, axis = [one.name for one in before.structures], [one.name for one in after.structures], 0
        elif layer == "channels":
            old, new, axis = list(before.channels[1:]), list(after.channels[1:]), 1
        else:
            continue
        parts = dict(zip(old, weights[key].float().chunk(len(old), axis), strict=True)) if old else {}
        fresh = (value * (layer == "structures")).chunk(len(new), axis)
        own[key] = torch.cat([parts.get(name, start) for name, start in zip(new, fresh, strict=True)], axis)
    return own
