"""The pretrained encoder's weights: from the user's file, or from Hugging Face. Nothing else is ever downloaded."""

from contextlib import suppress

import safetensors.torch

from prostaray.errors import InputError
from prostaray.models.resnet import ResNet
from prostaray.models.settings import RESNET
from prostaray.models.stage import Weights
from prostaray.progress import say
from prostaray.runs.model_files import compact
from prostaray.storage.location import Location

FILE = "model.safetensors"


def encoder_weights(source: str, setting: str = "mr.cascade.detail.encoder") -> Weights:
    """Those that the encoder uses, as the model will store them. `source` is the value of `setting`."""
    cure = f"Copy {FILE} from huggingface.co/{RESNET} to this machine, and add --set {setting}=FILE."
    file = Location.parse(_fetched(cure) if source == RESNET else source)
    try:
        given = safetensors.torch.load((file / FILE if file.is_folder() else file).read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read the encoder {file}: {error}. {cure}") from error
    wanted = ResNet().state_dict()
    if any(name not in given or given[name].shape != value.shape for name, value in wanted.items()):
        raise InputError(f"{file} is no ResNet-18 with timm's names. {cure}")
    return compact({name: given[name].float() for name in wanted})


def _fetched(cure: str) -> str:
    from huggingface_hub import hf_hub_download

    with suppress(OSError):
        return str(hf_hub_download(RESNET, FILE, local_files_only=True))
    say(f"Fetching the encoder {RESNET} (47 MB) from Hugging Face, once. Nothing about your data is sent.")
    try:
        return str(hf_hub_download(RESNET, FILE))
    except Exception as error:  # its HTTP client's errors have no common base with its own
        raise InputError(f"Cannot fetch {RESNET} from Hugging Face: {type(error).__name__}. {cure}") from error
