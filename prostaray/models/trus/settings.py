"""Configuration of the ultrasound method, and its presets."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from prostaray.models.settings import RESNET, Preset, Schedule, Settings, bounded

Five = tuple[int, int, int, int, int]
Baseline = Literal["shape", "unet", "single"]
Sweep = Literal["auto", "base_first", "apex_first"]
VIEWS: dict[str, Any] = {"close_share": 0.5, "neighbour_share": 0.18}  # of every preset but `paper`


@dataclass(frozen=True)
class Network(Settings):
    """The size and schedule of each fold's network."""

    window: int = bounded(128, ge=32, le=1024, multiple_of=32)  # pixels across a training crop
    pixel_mm: float | None = bounded(None, gt=0)  # chosen from the data if not given
    strides: Five = (2, 4, 8, 16, 32)
    widths: Five = (16, 32, 48, 64, 64)
    cross_entropy: float = bounded(1.0, ge=0)  # added to the Dice loss
    schedule: Schedule = Schedule(steps=4000, batch=12)
    epochs: int = bounded(10, gt=0)
    # Of the training windows, which are scaled to the gland. Above zero, segmenting takes a second pass in such a one.
    close_share: float = bounded(0.0, ge=0, lt=1)
    neighbour_share: float = bounded(0.0, ge=0, le=0.3)  # of each adjacent slice in a slice's probability
    encoder: str = ""  # RESNET, which is fetched from Hugging Face, or a copy of its model.safetensors

    def __post_init__(self) -> None:
        if min(self.widths) < 1 or self.strides[0] not in (1, 2) or sorted(set(self.strides)) != list(self.strides):
            raise ValueError("widths must be positive, and strides must rise from 1 or 2")


@dataclass(frozen=True)
class Affinity(Settings):
    """The size and schedules of the autoencoder that learns the affinities."""

    size: int = bounded(32, ge=16, le=256, multiple_of=16)  # pixels across an image, for the autoencoder
    latent: int = bounded(64, ge=4)
    neighbours: int = bounded(32, ge=1)
    self_expression: float = bounded(0.1, gt=0)  # λ1
    sparsity: float = bounded(0.1, gt=0)  # λ2
    autoencoder: Schedule = Schedule(400, 64, "adam", 3e-3, 0)
    joint: Schedule = Schedule(150, 64, "adam", 1e-3, 0)


@dataclass(frozen=True)
class Sampling(Settings):
    """How training images are drawn."""

    adaptive: bool = True
    uniform_share: float = bounded(0.5, gt=0, le=1)


@dataclass(frozen=True)
class Thresholds(Settings):
    """As published. An agreement of zero never refines."""

    agreement: float = bounded(0.95, ge=0, le=1)
    probability: float = bounded(0.5, gt=0, lt=1)
    modes: int = bounded(5, ge=1, le=20)


@dataclass(frozen=True)
class TrusSettings(Settings):
    """All settings of the ultrasound method."""

    network: Network = Network()
    affinity: Affinity = Affinity()
    sampling: Sampling = Sampling()
    thresholds: Thresholds = Thresholds()
    sweep: Sweep = "auto"
    shapes: str | None = None  # a folder of MR masks to build the shape models from
    baselines: tuple[Baseline, ...] = ()
    # If set, steps are counted in passes over the training images, as the paper counts them.
    network_passes: int | None = bounded(None, gt=0)
    affinity_passes: int | None = bounded(None, gt=0)

    def for_images(self, count: int, folds: int) -> "TrusSettings":
        """Turns passes over the images into steps, for this many images."""

        def counted(schedule: Schedule, passes: int, images: int) -> Schedule:
            return replace(schedule, steps=passes * -(-images // schedule.batch))

        network, affinity = self.network, self.affinity
        if passes := self.network_passes:
            schedule = counted(network.schedule, passes, count * (folds - 1) // folds)
            network = replace(network, schedule=schedule, epochs=passes)
        if passes := self.affinity_passes:
            first, second = (counted(schedule, passes, count) for schedule in (affinity.autoencoder, affinity.joint))
            affinity = replace(affinity, autoencoder=first, joint=second)
        return replace(self, network=network, affinity=affinity)


def preset(name: Preset) -> TrusSettings:
    """The settings of a preset."""
    if name == "tiny":
        return TrusSettings(
            Network(window=64, widths=(8, 16, 16, 16, 16), schedule=Schedule(100, 8), epochs=2, **VIEWS),
            Affinity(16, 16, 8, autoencoder=Schedule(40, 32, "adam", 3e-3, 0), joint=Schedule(20, 32, "adam", 1e-3, 0)),
        )
    if name == "gpu":
        return TrusSettings(
            Network(window=256, widths=(16, 32, 64, 96, 128), schedule=Schedule(20_000, 16), epochs=50, **VIEWS),
            Affinity(64, autoencoder=Schedule(3000, 64, "adam", 2e-3, 0), joint=Schedule(1000, 64, "adam", 1e-3, 0)),
        )
    if name == "best":
        return TrusSettings(Network(encoder=RESNET, **VIEWS))
    if name == "paper":
        slow, fast = (Schedule(1, batch, "adam", rate, 0, anneal=False) for batch, rate in ((8, 1e-4), (64, 1e-3)))
        return TrusSettings(
            Network(512, None, (1, 2, 3, 4, 5), (16, 32, 48, 64, 80), cross_entropy=0, schedule=slow),
            Affinity(128, autoencoder=fast, joint=fast),
            Sampling(uniform_share=0.05),
            network_passes=200,
            affinity_passes=100,
        )
    return TrusSettings(Network(**VIEWS))


def for_fine_tuning(source: TrusSettings, budget: TrusSettings, extended: bool) -> TrusSettings:
    """The source's network and pixel size, on a gentle share of the budget's schedule."""
    network = replace(source.network, schedule=budget.network.schedule.gentler(extended), epochs=3)
    return replace(budget, network=network, network_passes=budget.network_passes and budget.network_passes // 10)
