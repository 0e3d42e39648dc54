"""From a mask's structures to those that the user wants: chosen, joined, grown, and cut by another scan's slices."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import SimpleITK as sitk

from prostaray.data.formats.registrations import carried
from prostaray.data.structures import MAIN, Style, is_gland, structure_key
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.margins import Margin, on_grid
from prostaray.geometry.solids import Solid, signed_distance_mm
from prostaray.jobs.export.sources import Opened
from prostaray.jobs.export.wishes import Wish


@dataclass(frozen=True, eq=False)
class Destination:
    """Another scan's grid, and the transform from its points to the mask's, if they differ."""

    grid: Grid
    transform: sitk.Transform | None


@dataclass
class Shaped:
    """The structures to write, by their names as file names have them."""

    masks: dict[str, Image] = field(default_factory=dict)
    styles: dict[str, Style] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def shaped(opened: Opened, wishes: Sequence[Wish], onto: Destination | None) -> Shaped:
    """Makes each structure in turn, so that a later one may start from an earlier one."""
    made, grid = Shaped(), onto.grid if onto else opened.scan.image.grid
    for wish in wishes:
        found = {name: _source(opened, made, name) for name in wish.sources}
        own, earlier = (
            [key for key in found.values() if key],
            [structure_key(name) for name in found if not found[name]],
        )
        anatomy = "+".join(opened.gland_name if key == MAIN else key for key in own) or wish.sources[0]
        name = wish.name or anatomy
        if structure_key(name) in made.masks:
            raise InputError(f"Two structures would both be named {name}. Give each its own name.")
        voxels, beyond_ml = np.zeros(grid.shape, bool), 0.0
        for masks, moved in [([opened.masks[key] for key in own], onto), ([made.masks[key] for key in earlier], None)]:
            if masks:
                joined = Image(np.any([mask.voxels for mask in masks], axis=0), masks[0].grid)
                part, lost_ml = _placed(joined, wish.margin, moved, name)
                voxels, beyond_ml = voxels | part, float(np.maximum(beyond_ml, lost_ml))
        if beyond_ml:
            amount = "" if np.isnan(beyond_ml) else f": {beyond_ml:.3g} ml of it lie beyond"
            made.warnings.append(f"{name} leaves the scan, and is cut off there{amount}.")
        made.warnings += [] if voxels.any() else [f"{name} is empty."]
        made.masks[structure_key(name)] = Image(voxels, grid)
        is_as_drawn = not (wish.margin.reach_mm.any() or earlier)
        made.styles[structure_key(name)] = Style(name, wish.colour, wish.kind, anatomy if is_as_drawn else "")
    return made


def _source(opened: Opened, made: Shaped, name: str) -> str | None:
    """The mask's structure of this name, or None for one that was made before."""
    key = structure_key(name)
    if key in made.masks and name != MAIN:
        return None
    found = [own for own in opened.masks if structure_key(own) == key]
    if not found and MAIN in opened.masks and (is_gland(name) or key == structure_key(opened.gland_name)):
        return MAIN
    if len(found) != 1:
        held = ", ".join(f"'{opened.gland_name if own == MAIN else own}'" for own in opened.masks)
        cure = "Say which is the gland with --structure or --labels." if key == MAIN else "Choose one of those."
        raise InputError(f"It has no structure '{name}', but {held}. {cure}")
    return found[0]


def _placed(mask: Image, margin: Margin, onto: Destination | None, name: str) -> tuple[np.ndarray, float]:
    """The mask with its margin on the scan that it is written for, and the millilitres that this scan lacks."""
    grid, reach_mm = onto.grid if onto else mask.grid, margin.reach_mm
    if not mask.voxels.any():
        return np.zeros(grid.shape, bool), 0
    if not (onto or reach_mm.any()):
        return mask.voxels, 0
    if np.ptp(reach_mm) and not (grid.in_patient_frame and grid.slice_step_known):
        raise InputError(
            "Its scan is no volume that says how it lies in the patient. Give one margin for all directions."
        )
    if not onto and not grid.slice_step_known:
        return _grown_in_plane(mask, float(reach_mm.max()))
    if not (mask.grid.slice_step_known and grid.slice_step_known):
        raise InputError("--onto needs two volumes, each with a known step between its slices.")
    solid: Solid | None = Solid.of(mask)
    if solid and onto and onto.transform:
        solid = carried(solid, onto.transform, grid)
    placed, beyond_ml = on_grid(solid, grid, margin) if solid else (None, np.inf)
    if placed is None or (beyond_ml and not placed.voxels.any()):
        raise InputError(
            f"{name} lies wholly outside the scan of --onto. Check that scan, and the transform's direction."
        )
    return placed.voxels | (False if onto else mask.voxels), beyond_ml


def _grown_in_plane(mask: Image, margin_mm: float) -> tuple[np.ndarray, float]:
    """Without a step between slices, each grows by itself, and there is no volume to report."""
    grown = np.array([signed_distance_mm(own, mask.grid.spacing_mm[1:]) <= margin_mm for own in mask.voxels])
    return grown, np.nan if grown[:, [0, -1]].any() or grown[..., [0, -1]].any() else 0
