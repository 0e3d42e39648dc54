"""Open a model or a scan, for Python callers and for the commands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import SimpleITK as sitk

from prostaray.data.cases import Case
from prostaray.data.cohorts.checks import volume_problem
from prostaray.data.formats.images.itk import from_itk, to_itk
from prostaray.data.formats.images.writing import label_image
from prostaray.data.formats.scans import Scan, open_scan, scan_of
from prostaray.data.options import Reading, ReadOptions
from prostaray.errors import InputError, with_python_wording
from prostaray.jobs.selection import Selection
from prostaray.models.segmentation import Segmentation
from prostaray.progress import say
from prostaray.storage.location import Address, Location

if TYPE_CHECKING:
    from prostaray.runs.model_files import Model

MLFLOW_SCHEMES = ("models:/", "runs:/")


@dataclass(frozen=True, repr=False)
class LoadedModel:
    """A model that segments SimpleITK images and files."""

    model: "Model"

    @with_python_wording
    def segment(
        self, scan: sitk.Image | Address, write: str | Sequence[str] = (), **reading: Unpack[Reading]
    ) -> sitk.Image:
        """Returns the gland as 0 and 1 on the scan's grid, or the structures of `write` as 1, 2 and so on.

        The metadata hold `needs_review` and `review_reasons`.
        """
        selection = Selection.of(self.model.specification, write)
        selection.require_apart()
        result = self.analyse(scan, **reading)
        mask = to_itk(label_image([result.mask.by_structure()[name] for name in selection.structures]))
        mask.SetMetaData("needs_review", str(result.needs_review).lower())
        mask.SetMetaData("review_reasons", "; ".join(result.review_reasons))
        if result.expected_dsc is not None:
            mask.SetMetaData("expected_dsc", f"{result.expected_dsc:.4f}")
        return mask

    @with_python_wording
    def analyse(self, scan: sitk.Image | Address, maps: bool = False, **reading: Unpack[Reading]) -> Segmentation:
        """Returns the mask as an array, with the agreement, the review reasons and, if asked for, the maps."""
        if isinstance(scan, sitk.Image):
            case = with_channels_of(self.model, _case("image", ReadOptions.of(**reading)))
            raster = from_itk(scan, is_colour=not case.channels)
            if raster.values.shape[-1] < len(channels := self.model.specification.channels):
                raise InputError(
                    f"The image lacks channels: the model also takes {', '.join(channels[1:])}. "
                    "Join them with SimpleITK.Compose, or give the files."
                )
            return self.model.segmenter.segment([scan_of(case, raster).image], maps=maps)[0]
        opened = open_for(self.model, _case(scan, ReadOptions.of(**reading)))
        return with_series_reason(self.model.segmenter.segment([opened.image], maps=maps)[0], self.model, opened)

    def __repr__(self) -> str:
        return repr(self.model)


def load(model: Address | None = None, *, device: str | None = None) -> LoadedModel:
    """Opens a run folder, a model file or an MLflow address. Without one, the packaged MR model."""
    return LoadedModel(placed_on(open_model(model), device))


def placed_on(model: "Model", device: str | None) -> "Model":
    """The model, to segment on this device. Says so where that will be the CPU beside a GPU."""
    from prostaray.models.hardware import best_device, unused_gpu

    if device and device != model.device:
        best_device(device)  # refuses what cannot be used
        model = replace(model, device=device)
    if (problem := unused_gpu()) and model.device == "auto":
        say(f"Segmenting on the CPU, since torch cannot use the GPU: {problem}.")
    return model


def read(path: Address, **reading: Unpack[Reading]) -> sitk.Image:
    """Reads any scan, a DICOM folder included, as a SimpleITK image of 32-bit floats."""
    return to_itk(open_scan(_case(path, ReadOptions.of(**reading))).image)


def open_model(address: Address | LoadedModel | None) -> "Model":
    """The model behind anything that --model takes."""
    from prostaray.runs.model_files import PACKAGED, load_model  # brings in torch, which `read` does not need

    if isinstance(address, LoadedModel):
        return address.model
    if isinstance(address, str) and address.startswith(MLFLOW_SCHEMES):
        from prostaray.tracking.model import fetch_model

        with fetch_model(address) as folder:
            return load_model(Location.parse(folder))
    return load_model(PACKAGED if address is None else Location.parse(address))


def with_channels_of(model: Any, case: Case) -> Case:
    """The case, asking for the channels of a model's or run's specification. Numbers that the user gave stand."""
    names, numbers = model.specification.channels, model.specification.channel_numbers
    if isinstance(case.channels, tuple) and case.channels and len(case.channels) != len(names) - 1:
        raise InputError(f"The model takes {len(names)} channel(s), and --channel gives {len(case.channels) + 1}.")
    given = [index for _, index in case.channels] if isinstance(case.channels, tuple) and case.channels else numbers[1:]
    wanted = tuple(
        (name, number if index is None else index)
        for name, index, number in zip(names[1:], given, numbers[1:], strict=True)
    )
    return replace(case, channels=wanted, first_volume=None if case.channels else numbers[0])


def open_for(model: "Model", case: Case) -> Scan:
    """Reads a scan, and refuses one that is not of the model's kind."""
    scan, modalities = (
        open_scan(with_channels_of(model, case)),
        model.specification.modalities or model.method.modalities,
    )
    if scan.modality is not None and scan.modality not in modalities:
        raise InputError(
            f"{case.image} is {scan.modality}, and this model was trained on {' or '.join(modalities)}. "
            "Give --model a model for that modality."
        )
    if model.method.needs_volumes and (problem := volume_problem(case, scan.image.grid)):
        raise InputError(problem)
    return scan


def with_series_reason(segmentation: Segmentation, model: "Model", scan: Scan) -> Segmentation:
    """Adds a review reason where a model of T2 is given another sequence."""
    if model.specification.channels[0] == "T2" and scan.series and scan.series.is_t2 is False:
        return replace(
            segmentation, review_reasons=("the header says that it is no plain T2", *segmentation.review_reasons)
        )
    return segmentation


def _case(path: Address, options: ReadOptions) -> Case:
    return options.applied_to(Case("", "", Location.parse(path)))
