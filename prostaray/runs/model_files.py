"""A trained model on disk: model.safetensors and model.json. Nothing is ever unpickled."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import TypeAdapter
from safetensors import SafetensorError

from prostaray import __version__
from prostaray.data.cases import Method
from prostaray.data.structures import GLAND
from prostaray.errors import InputError, require_known_format
from prostaray.models.hardware import best_device, keep_freed_memory
from prostaray.models.mr.segmenter import MrSegmenter
from prostaray.models.mr.settings import MrSettings
from prostaray.models.segmentation import Segmenter
from prostaray.models.stage import Weights, with_prefix, with_prefix_removed
from prostaray.models.trus.segmenter import TrusSegmenter
from prostaray.models.trus.settings import TrusSettings
from prostaray.storage.location import Location

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS = "model.json", "model.safetensors"
PACKAGED = Location.parse(Path(__file__).parent / "packaged")


@dataclass(frozen=True, eq=False)
class Model:
    settings: MrSettings | TrusSettings
    members: Sequence[Weights]  # one a fold
    shared: Weights = field(default_factory=dict)
    modalities: frozenset[str] = frozenset()  # DICOM's names for what it was trained on, where that is known
    trained_on: frozenset[str] = frozenset()  # Image.digest of every scan that it was fitted or tuned on
    structure: str = GLAND  # what its masks show

    @property
    def method(self) -> Method:
        return "mr" if isinstance(self.settings, MrSettings) else "trus"

    @cached_property
    def segmenter(self) -> Segmenter:
        keep_freed_memory()
        if isinstance(self.settings, MrSettings):
            return MrSegmenter(self.settings, self.members, best_device())
        return TrusSegmenter(self.settings, self.members, self.shared, best_device())

    @cached_property
    def fingerprint(self) -> str:
        return _sha256(repr(self.settings).encode() + self._weights_bytes())[:16]

    def __getstate__(self) -> dict[str, Any]:
        # Networks are built where they run, on that machine's device.
        return {name: value for name, value in vars(self).items() if name != "segmenter"}

    def save(self, folder: Location) -> None:
        content = self._weights_bytes()
        description = {
            "format_version": FORMAT_VERSION,
            "written_by": f"prostaray {__version__}",
            "method": self.method,
            "folds": len(self.members),
            "weights_sha256": _sha256(content),
            "modalities": sorted(self.modalities),
            "structure": self.structure,
            "settings": asdict(self.settings),
            "trained_on": sorted(self.trained_on),
        }
        (folder / WEIGHTS).write_bytes(content)
        (folder / DESCRIPTION).write_text(json.dumps(description, indent=1) + "\n")

    def _weights_bytes(self) -> bytes:
        tensors = with_prefix("shared", self.shared)
        for index, weights in enumerate(self.members):
            tensors |= with_prefix(f"fold{index}", weights)
        return safetensors.torch.save({name: value.contiguous() for name, value in tensors.items()})


def compact(weights: Weights) -> Weights:
    """Convolution kernels as float16. A run is scored with these, so its figures are those of the stored model."""
    return {name: value.half() if value.ndim > 3 else value for name, value in weights.items()}


def load_model(location: Location) -> Model:
    """From a run, its model folder, or either file in that."""
    folder = location.parent if location.name in (DESCRIPTION, WEIGHTS) else location
    if (folder / "model" / DESCRIPTION).exists():
        folder = folder / "model"
    if not ((folder / DESCRIPTION).exists() and (folder / WEIGHTS).exists()):
        raise InputError(
            f"{location} holds no model. Give a finished run, or a folder with {DESCRIPTION} and {WEIGHTS}."
        )
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        require_known_format(description["format_version"], FORMAT_VERSION, folder)
        content = (folder / WEIGHTS).read_bytes()
        if _sha256(content) != description["weights_sha256"]:
            raise ValueError(f"{WEIGHTS} is not the file that {DESCRIPTION} describes")
        tensors = safetensors.torch.load(content)
        kind = {"mr": MrSettings, "trus": TrusSettings}[description["method"]]
        return Model(
            TypeAdapter(kind).validate_python(description["settings"]),
            [with_prefix_removed(f"fold{index}", tensors) for index in range(description["folds"])],
            with_prefix_removed("shared", tensors),
            frozenset(description["modalities"]),
            frozenset(description["trained_on"]),
            description.get("structure", GLAND),
        )
    except (ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(f"The model in {folder} is damaged ({error}). Copy both of its files again.") from error


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
