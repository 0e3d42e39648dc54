"""A run's configuration: a preset, then a file, then --set. An unknown key or a wrong value is an error."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, make_dataclass
from functools import cache
from typing import Any, ClassVar, Literal, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError, ValidationInfo, field_serializer, field_validator

from prostaray.errors import InputError
from prostaray.models.methods import METHODS, Method, method_of
from prostaray.models.settings import Precision, Preset, Settings, bounded, flattened
from prostaray.storage.location import Address, Location

Objective = Literal["hd", "hd_tail", "dsc"]
# These change where a run is computed and how it is reported, not what it is, so a resumed run may differ in them.
MAY_CHANGE = ("cluster", "send_pictures", "group_by")


@dataclass(frozen=True)
class Tuning(Settings):
    """How the settings that need no training are searched."""

    objective: Objective = "hd"
    trials: int = bounded(24, ge=1)
    confidence: float = bounded(0.95, ge=0, le=1)  # that a trial beats the starting values, before it replaces them


@dataclass(frozen=True)
class ClusterSettings(Settings):
    """How folds are spread over a cluster."""

    workers_per_fold: int = bounded(1, ge=1)  # above one, Ray Train spreads each batch over them
    use_gpus: bool | None = None  # if unset, whenever the cluster has or can start one
    cpus: int | None = bounded(None, ge=1)  # the most that an autoscaler will start, where that cannot be read
    gpus: int | None = bounded(None, ge=0)
    extract_gpu_share: float = bounded(0.0, ge=0, le=0.5)  # of each worker's GPU, for Ray Data
    checkpoint_seconds: float = bounded(30.0, ge=0)


@dataclass(frozen=True)
class RunSettings(Settings):
    """What all runs can set. `run_settings_type` adds a method's own settings, under its name."""

    method: ClassVar[Method]
    seed: int = bounded(0, ge=0, lt=2**32)
    folds: int = bounded(5, ge=2, le=20)  # where the table gives none
    precision: Precision = "auto"
    tuning: Tuning = Tuning()
    cluster: ClusterSettings = ClusterSettings()
    send_pictures: bool = False  # to an MLflow server, inside report.html
    surface_tolerance_mm: float = bounded(2.0, gt=0, le=100)  # of a surface Dice beside that at 2 mm
    group_by: tuple[str, ...] = ()  # columns of the case table, beside site, fold and split

    @property
    def model(self) -> Any:
        """The method's own settings."""
        return getattr(self, self.method.name)

    @property
    def held_out(self) -> dict[Any, float]:
        """The share of subjects to draw for each split."""
        return {split: getattr(self, f"{split}_share") for split in self.method.held_out}


class MethodRecord(BaseModel):
    """A stored record with a method's settings and specification. A value that it lacks gets its default."""

    format_version: int = 2
    method: str
    settings: Any
    specification: Any

    @staticmethod
    def read_settings(method: Method, tree: Any) -> Any:
        """The settings as their own type."""
        raise NotImplementedError

    @field_validator("settings", "specification")
    @classmethod
    def _typed(cls, tree: Any, info: ValidationInfo) -> Any:
        method = METHODS[info.data["method"]]
        return (
            cls.read_settings(method, tree) if info.field_name == "settings" else validated(method.specification, tree)
        )

    @field_serializer("settings", "specification")
    def _as_tree(self, value: Any) -> dict[str, Any]:
        return asdict(value)


@cache
def run_settings_type(name: str) -> type[RunSettings]:
    """The settings of a run of this method."""
    method = METHODS[name]
    shares = [(f"{split}_share", float, bounded(share, gt=0, le=0.5)) for split, share in method.held_out.items()]
    fields = [*shares, (name, method.settings, field(default=method.settings()))]
    return make_dataclass("RunSettings", fields, bases=(RunSettings,), namespace={"method": method}, frozen=True)


def validated(kind: type, tree: Any) -> Any:
    """Nested values as a dataclass, within its limits."""
    return tree if isinstance(tree, kind) else TypeAdapter(kind).validate_python(tree)


def resolve(
    method: Method,
    preset: Preset,
    file: Address | None,
    overrides: Mapping[str, Any] | Sequence[str],
    source: Any = None,
    extended: bool = False,
    begun: Any = None,
) -> RunSettings:
    """A run's settings. `source` are a fine-tuned model's, which is `extended` if it gains structures or channels.

    `begun` are the method's settings in a run of another release, whose presets had other values.
    """
    if preset not in get_args(Preset):
        raise InputError(f"'{preset}' is not a preset. Give one of {', '.join(get_args(Preset))}.")
    if source and method_of(source) is not method:
        raise InputError(f"--from names a {method_of(source).name} model, which cannot start `train {method.name}`.")
    own = method.for_fine_tuning(source, method.preset(preset), extended) if source else method.preset(preset)
    settings = run_settings_type(method.name)(
        **{method.name: begun or own}, tuning=Tuning(trials=4) if preset == "tiny" else Tuning()
    )
    given = (
        flattened(overrides)
        if isinstance(overrides, Mapping)
        else map(_parse_override, [overrides] if isinstance(overrides, str) else overrides)
    )
    return changed(settings, [*(flattened(_settings_in(Location.parse(file))) if file else ()), *given])


def changed(settings: RunSettings, changes: Sequence[tuple[str, Any]]) -> RunSettings:
    """The settings with these values, whose keys are joined by dots."""
    known = dict(flattened(tree := asdict(settings)))
    for key, value in changes:
        if key not in known:
            near = [name for name in known if f".{key}." in f".{name}."] or difflib.get_close_matches(key, known)
            raise InputError(f"There is no setting {key}. Did you mean {' or '.join(near[:4] or list(tree))}?")
        *parents, name = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch[parent]
        branch[name] = [value] if isinstance(known[key], tuple | list) and isinstance(value, str) else value
    try:
        return validated(type(settings), tree)
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors()]
        raise InputError("\n".join(["A setting has a wrong value.", *problems])) from None


def _parse_override(text: str) -> tuple[str, Any]:
    import yaml

    key, separator, value = text.partition("=")
    if not separator:
        raise InputError(f"--set takes KEY=VALUE, as in seed=1, and got {text}.")
    try:
        return key.strip(), yaml.safe_load(value)
    except yaml.YAMLError:
        raise InputError(f"Cannot read the value in --set {text}. Write a list as [a,b].") from None


def read_tree(file: Location, what: str) -> Any:
    """The content of a YAML, JSON or TOML file."""
    import tomllib

    import yaml

    try:
        text = file.read_bytes().decode("utf-8-sig")
        return tomllib.loads(text) if file.name.lower().endswith(".toml") else yaml.safe_load(text) or {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the {what} {file}: {error}") from None


def _settings_in(file: Location) -> Mapping[str, Any]:
    if not isinstance(tree := read_tree(file, "configuration"), dict):
        raise InputError(f"{file} must hold settings as `key: value`, in YAML, JSON or TOML.")
    return tree
