"""Models for Python callers and for the commands."""

from dataclasses import dataclass

import SimpleITK as sitk

from prostaray.data.formats.images.itk import from_itk, to_itk
from prostaray.models.segmentation import Segmentation
from prostaray.runs.model_files import PACKAGED, Model, load_model
from prostaray.storage.location import Location

MLFLOW_SCHEMES = ("models:/", "runs:/")


def open_model(address: str | None) -> Model:
    if address is None:
        return load_model(PACKAGED)
    if address.startswith(MLFLOW_SCHEMES):
        from prostaray.tracking.model import fetch_model

        with fetch_model(address) as folder:
            return load_model(Location.parse(str(folder)))
    return load_model(Location.parse(address))


@dataclass(frozen=True)
class LoadedModel:
    model: Model

    def segment(self, image: sitk.Image) -> sitk.Image:
        """A 0/1 mask on the image's grid. Its metadata hold `needs_review` and `review_reasons`."""
        result = self.analyse(image)
        mask = to_itk(result.mask)
        mask.SetMetaData("needs_review", str(result.needs_review).lower())
        mask.SetMetaData("review_reasons", "; ".join(result.review_reasons))
        return mask

    def analyse(self, image: sitk.Image, maps: bool = False) -> Segmentation:
        """The mask as an array, with the agreement, the review reasons and, for ultrasound, the maps."""
        return self.model.segmenter.segment([from_itk(image)], maps=maps)[0]
