"""A trained model on disk: model.safetensors and model.json. Nothing is ever unpickled."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch

from prostaray import __version__
from prostaray.errors import InputError
from prostaray.models.hardware import best_device, keep_freed_memory
from prostaray.models.methods import Method, method_of
from prostaray.models.segmentation import Segmenter
from prostaray.models.settings import flattened
from prostaray.models.stage import Weights, with_prefix, with_prefix_removed
from prostaray.runs import format_1
from prostaray.runs.config import MethodRecord, validated
from prostaray.runs.stored import DESCRIPTION, kind_of, read_stored, write_stored
from prostaray.storage.hashes import digest, sha256
from prostaray.storage.location import Location

WEIGHTS = "model.safetensors"
PACKAGED = Location.parse(Path(__file__).parent / "packaged")


class Description(MethodRecord):
    """The content of model.json."""

    written_by: str = f"prostaray {__version__}"
    folds: int
    weights_sha256: str
    trained_on: list[str]

    @staticmethod
    def read_settings(method: Method, tree: Any) -> Any:
        """Only the method's own."""
        return validated(method.settings, tree)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """An ensemble with all that it needs to segment."""

    settings: Any  # the method's own
    specification: Any
    members: Sequence[Weights]  # one a fold
    shared: Weights = field(default_factory=dict)
    trained_on: frozenset[str] = frozenset()  # Image.digest of every scan that it was fitted or tuned on
    device: str = "auto"  # where it segments. This is not stored

    @property
    def method(self) -> Method:
        """The method's record."""
        return method_of(self.settings)

    @cached_property
    def segmenter(self) -> Segmenter:
        """The networks, built on its device."""
        keep_freed_memory()
        return self.method.segmenter(
            self.settings, self.specification, self.members, self.shared, best_device(self.device)
        )

    @cached_property
    def fingerprint(self) -> str:
        """Names the weights and values. A setting of a later release does not count while it is at its default."""
        own, defaults = (
            dict(flattened(json.loads(json.dumps({"settings": asdict(one), "specification": asdict(other)}))))
            for one, other in [
                (self.settings, self.specification),
                (self.method.settings(), self.method.specification()),
            ]
        )
        defaults |= dict(flattened(format_1.values(self.method.name)))
        return digest({key: value for key, value in own.items() if value != defaults.get(key)}, self.weights_bytes())

    def weights_bytes(self) -> bytes:
        """The content of model.safetensors."""
        tensors = with_prefix("shared", self.shared)
        for index, weights in enumerate(self.members):
            tensors |= with_prefix(f"fold{index}", weights)
        return safetensors.torch.save({name: value.contiguous() for name, value in tensors.items()})

    def save(self, folder: Location) -> None:
        """Writes both files."""
        (folder / WEIGHTS).write_bytes(content := self.weights_bytes())
        description = Description(
            method=self.method.name,
            settings=self.settings,
            specification=self.specification,
            folds=len(self.members),
            weights_sha256=sha256(content),
            trained_on=sorted(self.trained_on),
        )
        write_stored(description, folder / DESCRIPTION)

    def __repr__(self) -> str:
        return f"<{self.method.name} model {self.fingerprint} of {len(self.members)} folds>"

    def __getstate__(self) -> dict[str, Any]:
        # Networks are built where they run, on that machine's device.
        return {name: value for name, value in vars(self).items() if name != "segmenter"}


def compact(weights: Weights) -> Weights:
    """Convolution kernels as float16. A run is scored with these, so its figures are those of the stored model."""
    return {name: value.half() if value.ndim > 3 else value for name, value in weights.items()}


def load_model(location: Location) -> Model:
    """Reads the model of a run, of a model folder, or of either file in that."""
    folder = location.parent if location.name in (DESCRIPTION, WEIGHTS) else location
    folder = folder / "model" if kind_of(folder / "model") == "model" else folder
    if not ((folder / DESCRIPTION).exists() and (folder / WEIGHTS).exists()):
        raise InputError(
            f"{location} holds no model. Give a finished run, or a folder with {DESCRIPTION} and {WEIGHTS}."
        )
    cure = "Copy both of the model's files again."
    described, content = (
        read_stored(folder / DESCRIPTION, Description, cure, format_1.upgrade),
        (folder / WEIGHTS).read_bytes(),
    )
    if sha256(content) != described.weights_sha256:
        raise InputError(f"{folder / WEIGHTS} is damaged, or not the file that {DESCRIPTION} describes. {cure}")
    tensors = safetensors.torch.load(content)
    members = [with_prefix_removed(f"fold{index}", tensors) for index in range(described.folds)]
    shared = with_prefix_removed("shared", tensors)
    return Model(described.settings, described.specification, members, shared, frozenset(described.trained_on))
