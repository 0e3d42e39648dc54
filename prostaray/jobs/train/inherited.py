"""Keep a fine-tuned model's structures that the new cases have no labels for. Left untaught, they would drift."""

from dataclasses import dataclass, replace

from prostaray.geometry.image import Image
from prostaray.models.specification import Specification, Structure
from prostaray.runs.model_files import Model


@dataclass(frozen=True, eq=False)
class Inherited:
    """Structures that are learned from the source model's own masks. Those are never scored against."""

    structures: tuple[Structure, ...] = ()
    source: Model | None = None

    @staticmethod
    def of(source: Model, new: Specification) -> "Inherited":
        """Zones are kept only as a whole set, and nothing is if the source lacks a channel that it needs."""
        before = source.specification
        unlabelled = [own for own in before.structures if own.name not in new.structure_names]
        is_zoned_anew = any(own.relation == "divides" for own in {*before.structures, *new.structures} - {*unlabelled})
        kept = [own for own in unlabelled if own.relation != "divides" or not is_zoned_anew]
        names = {"gland", *(own.name for own in kept)}
        kept = [replace(own, disjoint_from=tuple(filter(names.__contains__, own.disjoint_from))) for own in kept]
        return Inherited(tuple(kept) if {*before.channels[1:]} <= {*new.channels} else (), source)

    def added_to(self, scan: Image, mask: Image) -> Image:
        """The mask, with the source's masks of these structures among its layers."""
        if not (self.source and self.structures):
            return mask
        drawn = self.source.segmenter.segment([scan])[0].mask
        if not drawn.voxels.any():
            return mask
        return replace(mask, layers={**mask.layers, **{own.name: drawn.layers[own.name] for own in self.structures}})
