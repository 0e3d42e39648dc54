"""What a model takes and gives. It is stored with the weights, so editing a default here changes no stored model."""

from dataclasses import dataclass

from prostaray.models.settings import Settings


@dataclass(frozen=True)
class Specification(Settings):
    """Each method adds its preprocessing values and review thresholds.

    A stored model that lacks a field gets its default, so a new field's default must keep the earlier behaviour.
    """

    main_structure: str = "Prostate"
    channels: tuple[str, ...] = ("",)  # the name of each input image, such as T2; empty where it is not known
    modalities: tuple[str, ...] = ()  # DICOM's names for what it was trained on, where that is known
    planes: tuple[str, ...] = ("axial",)  # of the training scans' slices
