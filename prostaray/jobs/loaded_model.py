"""Open a model or a scan, for Python callers and for the commands."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Unpack

import SimpleITK as sitk

from prostaray.data.cases import Case
from prostaray.data.cohorts.checks import volume_problem
from prostaray.data.formats.images.itk import from_itk, to_itk
from prostaray.data.formats.scans import Scan, open_scan
from prostaray.data.options import Reading, ReadOptions
from prostaray.errors import InputError, with_python_wording
from prostaray.models.segmentation import Segmentation
from prostaray.storage.location import Address, Location

if TYPE_CHECKING:
    from prostaray.runs.model_files import Model

MLFLOW_SCHEMES = ("models:/", "runs:/")


@dataclass(frozen=True, repr=False)
class LoadedModel:
    """A model that segments SimpleITK images and files."""

    model: "Model"

    @with_python_wording
    def segment(self, scan: sitk.Image | Address, **reading: Unpack[Reading]) -> sitk.Image:
        """Returns a 0/1 mask on the scan's grid. Its metadata hold `needs_review` and `review_reasons`."""
        result = self.analyse(scan, **reading)
        mask = to_itk(result.mask)
        mask.SetMetaData("needs_review", str(result.needs_review).lower())
        mask.SetMetaData("review_reasons", "; ".join(result.review_reasons))
        return mask

    @with_python_wording
    def analyse(self, scan: sitk.Image | Address, maps: bool = False, **reading: Unpack[Reading]) -> Segmentation:
        """Returns the mask as an array, with the agreement, the review reasons and, for ultrasound, the maps."""
        if isinstance(scan, sitk.Image):
            return self.model.segmenter.segment([from_itk(scan, ReadOptions.of(**reading))], maps=maps)[0]
        opened = open_for(self.model, _case(scan, ReadOptions.of(**reading)))
        return with_series_reason(self.model.segmenter.segment([opened.image], maps=maps)[0], self.model, opened)

    def __repr__(self) -> str:
        return repr(self.model)


def load(model: Address | None = None) -> LoadedModel:
    """Opens a run folder, a model file or an MLflow address. Without one, the packaged MR model."""
    return LoadedModel(open_model(model))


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


def open_for(model: "Model", case: Case) -> Scan:
    """Reads a scan, and refuses one that is not of the model's kind."""
    scan, modalities = open_scan(case), model.specification.modalities or model.method.modalities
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
