"""Configuration of the MR method, and its presets."""

from dataclasses import dataclass, replace
from typing import Literal

from prostaray.models.settings import RESNET, Preset, Schedule, Settings, bounded


@dataclass(frozen=True)
class Detail(Settings):
    """A last look at the gland's box, by a larger network. There is none without an encoder."""

    encoder: str = ""  # RESNET, which is fetched from Hugging Face, or a copy of its model.safetensors
    schedule: Schedule = Schedule(steps=1500, batch=4)
    widths: tuple[int, int, int, int] = (32, 64, 96, 128)
    box_pixels: int = bounded(96, ge=32, le=256, multiple_of=16)


@dataclass(frozen=True)
class Cascade(Settings):
    """The schedules and sizes of the default design's networks."""

    locator: Schedule = Schedule(steps=600, batch=4)
    gland: Schedule = Schedule(steps=2500, batch=4)
    boundary: Schedule = Schedule(steps=1500, batch=8)
    triangles_per_case: int = bounded(64, ge=2, le=1280)
    widths: tuple[int, int, int, int] = (16, 32, 64, 96)
    box_slices: int = bounded(24, ge=8, le=128, multiple_of=4)
    box_pixels: int = bounded(64, ge=32, le=256, multiple_of=16)
    detail: Detail = Detail()


@dataclass(frozen=True)
class Refinement(Settings):
    """How the cascade's boundary network moves the dense stage's surface."""

    iterations: int = bounded(2, ge=0)
    stiffness: float = bounded(1.2, gt=0)
    anchor: float = bounded(0.3, gt=0)


@dataclass(frozen=True)
class Published(Settings):
    """The schedules of the published design's detectors."""

    detector: Literal["adaptive", "global", "designed"] = "adaptive"
    coarse: Schedule = Schedule(steps=2000, batch=8)
    fine: Schedule = Schedule(steps=2000, batch=8)
    triangles_per_case: int = bounded(128, ge=2, le=1280)


@dataclass(frozen=True)
class Adaptation(Settings):
    """How the published method moves the mean shape."""

    affine_iterations: int = bounded(4, ge=0)
    iterations: int = bounded(8, ge=0)
    affine_stiffness: float = bounded(0.03, gt=0)
    stiffness: float = bounded(0.5, gt=0)


@dataclass(frozen=True)
class MrSettings(Settings):
    """All settings of the MR method."""

    design: Literal["cascade", "published"] = "cascade"
    cascade: Cascade = Cascade()
    refinement: Refinement = Refinement()
    published: Published = Published()
    adaptation: Adaptation = Adaptation()


def preset(name: Preset) -> MrSettings:
    """The settings of a preset."""
    if name == "tiny":
        short, detail = Schedule(steps=60, batch=4), Detail("", Schedule(60, 2), (16, 16, 32, 32), 48)
        return MrSettings(
            cascade=Cascade(Schedule(160, 2), Schedule(120, 2), Schedule(60, 4), 64, (16, 16, 32, 32), 16, 32, detail),
            refinement=Refinement(iterations=1),
            published=Published(coarse=replace(short, steps=120), fine=short),
            adaptation=Adaptation(affine_iterations=6, iterations=3),
        )
    if name == "gpu":
        long = Schedule(steps=8000, batch=16)
        return MrSettings(
            cascade=Cascade(Schedule(600, 8), Schedule(2000, 8), Schedule(1500, 8), 64, (32, 64, 96, 128), 24, 96),
            published=Published(coarse=long, fine=long),
        )
    if name == "best":
        # The better the dense surface, the less the boundary network should move it.
        return MrSettings(cascade=Cascade(detail=Detail(RESNET)), refinement=Refinement(anchor=1.0))
    if name == "paper":
        descent = Schedule(steps=100_000, batch=4, optimiser="sgd", learning_rate=0.01, weight_decay=0)
        return replace(preset("gpu"), design="published", published=Published("adaptive", descent, descent, 1280))
    return MrSettings()


def for_fine_tuning(source: MrSettings, budget: MrSettings, extended: bool) -> MrSettings:
    """The source's networks, on a gentle share of the budget's schedules. An `extended` model has more to learn."""
    cascade = {
        name: getattr(budget.cascade, name).gentler(extended and name == "gland")
        for name in ("locator", "gland", "boundary")
    }
    cascade["detail"] = replace(source.cascade.detail, schedule=budget.cascade.detail.schedule.gentler(extended))
    published = {name: getattr(budget.published, name).gentler() for name in ("coarse", "fine")}
    return replace(source, cascade=replace(source.cascade, **cascade), published=replace(source.published, **published))
