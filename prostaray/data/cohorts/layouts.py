"""Folders laid out as public data sets are: PROMISE12, the Decathlon and nnU-Net raw."""

import json
import re
from dataclasses import replace
from typing import Any

from prostaray.data.cases import Case, Channel, Labels
from prostaray.data.names import case_name, is_named_as_mask, is_raster, relative_path, stem, suffix, visible_files
from prostaray.data.options import ReadOptions
from prostaray.data.structures import are_all_zones, choose_structures, is_gland, structure_key
from prostaray.errors import InputError
from prostaray.storage.location import Location

DESCRIPTION = "dataset.json"
SPLITS = "splits_final.json"


def paired_cases(folder: Location, files: list[Location]) -> list[Case]:
    """PROMISE12 and CAMUS: NAME beside NAME_segmentation or NAME_gt. A file without its partner is still a case."""
    pairs: dict[str, dict[bool, Location]] = {}
    for file in files:
        name = case_name(file.name)
        pair = pairs.setdefault(relative_path(file.parent / name, folder), {})
        if (other := pair.setdefault(is_named_as_mask(file), file)) != file:
            raise InputError(f"{other} and {file} both belong to case {name}. Remove one, or write a case table.")
    names = [path.rpartition("/")[2] for path in pairs]
    if len(set(names)) < len(names):
        names = [path.replace("/", "_") for path in pairs]
    cases = []
    for name, (path, pair) in zip(names, pairs.items(), strict=True):
        # Without a file of that name, the scan is a folder of DICOM, or missing.
        image = pair.get(False) or folder / path
        camus = re.match(r"patient\d+(?=_[24]CH_)", name)
        cases.append(Case(name, camus[0] if camus else "", image, pair.get(True), mask_is_named=False))
    return cases


def described_cases(folder: Location, options: ReadOptions, images: str = "imagesTr") -> list[Case]:
    """The Decathlon and nnU-Net. Files are found by listing, since published descriptions misspell their paths."""
    description = _read_json(folder / DESCRIPTION)
    scans = [file for file in visible_files(folder / images) if is_raster(file)]
    masks = {
        stem(file.name): file for file in visible_files(folder / images.replace("images", "labels")) if is_raster(file)
    }
    try:
        channel = options.channel if options.channel is not None else _t2_channel(description, folder)
        label_names = _label_names(description)
        others = {int(index): structure_key(name) for index, name in _channel_names(description).items()}
        others.pop(channel or 0, None)
        repeated = {name for name in others.values() if [*others.values()].count(name) > 1}
        others = {index: f"{name}_{index}" if name in repeated else name for index, name in others.items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{folder / DESCRIPTION} does not list its labels and channels as nnU-Net does.") from error
    labels = options.labels or _gland_labels(label_names, options.structure, folder)
    if scans and all(re.search(r"_\d{4}$", stem(file.name)) and stem(file.name) not in masks for file in scans):
        # Each channel is a file of its own, unless all lie in one, as a picture's colours do.
        is_split = any(not stem(file.name).endswith("_0000") for file in scans)
        ending, channel = (f"_{channel or 0:04d}", 0) if is_split else ("_0000", channel)
        expected = {stem(file.name)[:-5]: suffix(file.name) for file in scans}
    else:
        ending, expected = "", {stem(file.name): suffix(file.name) for file in scans}
    expected = {name: suffix(file.name) for name, file in masks.items()} | expected
    found = {stem(file.name): file for file in scans}

    def channels_of(name: str) -> tuple[Channel, ...]:
        if ending and is_split:
            return tuple(Channel(own, index, found.get(f"{name}_{index:04d}")) for index, own in others.items())
        return tuple(Channel(own, index, found.get(name + ending), index) for index, own in others.items())

    return [
        Case(
            name,
            name,
            found.get(name + ending, folder / images / f"{name}{ending}{extension}"),
            masks.get(name),
            labels=labels,
            channel=channel,
            listed_channels=channels_of(name),
            mask_is_named=False,
            label_names=tuple(label_names.items()),
        )
        for name, extension in sorted(expected.items())
    ]


def with_nnunet_folds(cases: list[Case], folder: Location) -> list[Case]:
    """Gives the cases nnU-Net's folds, which it keeps beside the raw or the preprocessed data."""
    places = [folder / SPLITS, folder.parent.parent / "nnUNet_preprocessed" / folder.name / SPLITS]
    source = next((place for place in places if place.exists()), None)
    if source is None:
        return cases
    try:
        listed = [(name, fold) for fold, split in enumerate(_read_json(source)) for name in split["val"]]
        folds = dict(listed)
    except (KeyError, TypeError) as error:
        raise InputError(f"{source} is not a list of `train` and `val` names. Let nnU-Net write it again.") from error
    misplaced = sorted(
        {name for name, fold in listed if folds[name] != fold} | ({case.name for case in cases} - set(folds))
    )
    if misplaced:
        raise InputError(
            f"{source} must validate every case in exactly one fold, but does not for {', '.join(misplaced[:5])}. "
            "Let nnU-Net write it again, or use a case table with a `fold` column."
        )
    return [replace(case, fold=folds[case.name]) for case in cases]


def _read_json(source: Location) -> Any:
    try:
        return json.loads(source.read_bytes())
    except ValueError as error:
        raise InputError(f"{source} is not valid JSON: {error}. Correct it.") from error


def _channel_names(description: dict[str, Any]) -> dict[str, str]:
    return description.get("channel_names") or description.get("modality") or {"0": ""}


def _t2_channel(description: dict[str, Any], folder: Location) -> int | None:
    channels = _channel_names(description)
    if len(channels) == 1:
        return None
    matches = [int(index) for index, name in channels.items() if "t2" in name.lower()]
    if len(matches) != 1:
        listed = ", ".join(f"{index} ({name})" for index, name in channels.items())
        raise InputError(f"{folder / DESCRIPTION} has the channels {listed}. Choose one with --channel.")
    return matches[0]


def _label_names(description: dict[str, Any]) -> dict[tuple[int, ...], str]:
    names = {}
    for key, value in description.get("labels", {}).items():
        # The Decathlon maps numbers to names; nnU-Net 2 maps names to a number or a region's numbers.
        numbers, name = (key, value) if key.isdecimal() else (value, key)
        numbers = tuple(map(int, numbers if isinstance(numbers, list) else [numbers]))
        if numbers != (0,):
            names[numbers] = str(name)
    return names


def _gland_labels(names: dict[tuple[int, ...], str], structure: str | None, folder: Location) -> Labels | None:
    """Zones are merged. Other labels may lie inside the gland or beside it, so their masks will ask the user."""
    if structure is not None:
        return sum(choose_structures(names, structure, folder / DESCRIPTION), ())
    every = set(sum(names, ()))
    whole = any(is_gland(name) and set(own) == every for own, name in names.items())
    if whole or are_all_zones(list(names.values())):
        return "all"
    # A region that holds several labels is the gland with what lies inside it.
    regions = [own for own, name in names.items() if is_gland(name) and len(own) > 1]
    return regions[0] if len(regions) == 1 else None
