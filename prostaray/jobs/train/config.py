"""A run's configuration: a preset, then a file, then --set. An unknown key or a wrong value is an error."""

import difflib
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import yaml
from pydantic import TypeAdapter, ValidationError

from prostaray.data.cases import Method
from prostaray.distributed.placement import ClusterSettings
from prostaray.errors import InputError
from prostaray.models.hardware import Precision
from prostaray.models.mr import settings as mr_settings
from prostaray.models.settings import Preset, Settings, bounded
from prostaray.models.trus import settings as trus_settings
from prostaray.runs.model_files import Model
from prostaray.runs.run_folder import flattened
from prostaray.storage.location import Location

Objective = Literal["hd", "hd_tail", "dsc"]


@dataclass(frozen=True)
class Tuning(Settings):
    objective: Objective = "hd"
    trials: int = bounded(24, ge=1)
    confidence: float = bounded(0.95, ge=0, le=1)  # that a trial beats the starting values, before it replaces them


@dataclass(frozen=True)
class RunSettings(Settings):
    seed: int = bounded(0, ge=0, lt=2**32)
    folds: int = bounded(5, ge=2, le=20)  # where the table gives none
    precision: Precision = "auto"
    tuning: Tuning = Tuning()
    cluster: ClusterSettings = ClusterSettings()
    send_pictures: bool = False  # to an MLflow server, inside report.html
    group_by: tuple[str, ...] = ()  # columns of the case table, beside site, fold and split


@dataclass(frozen=True)
class MrConfig(RunSettings):
    mr: mr_settings.MrSettings = mr_settings.MrSettings()


@dataclass(frozen=True)
class TrusConfig(RunSettings):
    test_share: float = bounded(0.2, gt=0, le=0.5)
    calibration_share: float = bounded(0.1, gt=0, le=0.4)
    trus: trus_settings.TrusSettings = trus_settings.TrusSettings()


Config = MrConfig | TrusConfig
# These change where a run is computed and recorded, not what it is, so a resumed run may differ in them.
MAY_CHANGE = ("cluster", "send_pictures", "group_by")


def resolve(method: Method, preset: Preset, file: str | None, overrides: Sequence[str], source: Model | None) -> Config:
    if source and source.method != method:
        raise InputError(f"--from names a {source.method} model, which cannot start `train {method}`.")
    presets: Any = mr_settings if method == "mr" else trus_settings
    own = presets.for_fine_tuning(source.settings, presets.preset(preset)) if source else presets.preset(preset)
    tree = asdict(from_tree(method, {method: asdict(own)} | ({"tuning": {"trials": 4}} if preset == "tiny" else {})))
    changes = list(flattened(_read(Location.parse(file)))) if file else []
    return changed(method, tree, changes + [_parse_override(text) for text in overrides])


def changed(method: Method, tree: dict[str, Any], changes: Sequence[tuple[str, Any]]) -> Config:
    known = dict(flattened(tree))
    for key, value in changes:
        if key not in known:
            near = [name for name in known if f".{key}." in f".{name}."] or difflib.get_close_matches(key, known)
            raise InputError(f"There is no setting {key}. Did you mean {' or '.join(near[:4] or list(tree))}?")
        *parents, name = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch[parent]
        branch[name] = [value] if isinstance(known[key], tuple | list) and isinstance(value, str) else value
    return from_tree(method, tree)


def from_tree(method: Method, tree: Mapping[str, Any]) -> Config:
    try:
        return TypeAdapter(MrConfig if method == "mr" else TrusConfig).validate_python(tree)
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors()]
        raise InputError("\n".join(["A setting has a wrong value.", *problems])) from None


def _parse_override(text: str) -> tuple[str, Any]:
    key, separator, value = text.partition("=")
    if not separator:
        raise InputError(f"--set takes KEY=VALUE, as in seed=1, and got {text}.")
    try:
        return key.strip(), yaml.safe_load(value)
    except yaml.YAMLError:
        raise InputError(f"Cannot read the value in --set {text}. Write a list as [a,b].") from None


def _read(file: Location) -> Mapping[str, Any]:
    try:
        text = file.read_bytes().decode("utf-8-sig")
        tree = tomllib.loads(text) if file.name.lower().endswith(".toml") else yaml.safe_load(text) or {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the configuration {file}: {error}") from None
    if not isinstance(tree, dict):
        raise InputError(f"{file} must hold settings as `key: value`, in YAML, JSON or TOML.")
    return tree
