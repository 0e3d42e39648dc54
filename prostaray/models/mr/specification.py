"""The values that an MR model's weights depend on, and its review thresholds. Triples are (slice, row, column)."""

from dataclasses import dataclass, replace

from prostaray.models.settings import Settings
from prostaray.models.specification import Expectation, Specification

Millimetres = tuple[float, float, float]


@dataclass(frozen=True)
class Preprocessing(Settings):
    """The two working grids, and the widths of the Gaussians that make the coarse one's local contrast."""

    fine_mm: Millimetres = (1.5, 0.8, 0.8)
    coarse_mm: Millimetres = (3.0, 2.5, 2.5)
    level_mm: float = 18.0
    detail_mm: float = 9.0
    strength_mm: float = 12.0


@dataclass(frozen=True)
class Locator(Settings):
    """The cascade's first network, which looks at the whole scan."""

    spacing_mm: Millimetres = (4.0, 2.5, 2.5)
    shape: tuple[int, int, int] = (16, 48, 48)  # of a training patch
    widths: tuple[int, int, int, int] = (16, 24, 40, 48)
    level: float = 0.7  # the share of its highest probability that outlines its rough mask


@dataclass(frozen=True)
class BoxSearch(Settings):
    """How the cascade's box is sized, and moved onto the gland."""

    radii: float = 1.5  # its half-width, in radii of the gland
    growth: tuple[float, float, float] = (
        1.0,
        1.0,
        1.0,
    )  # the factors by which it grows, at the same resolution, to hold the structures
    min_radius_mm: float = 12.0
    settled: float = 0.06  # it is moved until it shifts by less than this share of its size
    max_moves: int = 4
    start_scales: tuple[float, ...] = (1.0, 0.7)
    good_overlap: float = 0.75  # with the locator's mask, at which no further start is tried
    start_parts: int = 1  # of the locator's mask
    # With this, starts are scored by the locator's probability and the gland network's own sureness instead.
    good_score: float | None = None


@dataclass(frozen=True)
class Probe(Settings):
    """The subvolume along a triangle's normal: how far it finds the boundary, and its steps along and across."""

    capture_mm: float
    step_mm: float
    across_mm: float = 1.0


@dataclass(frozen=True)
class Hough(Settings):
    """The published design's Hough transform."""

    cells_per_radius: int = 6
    reach_cells: int = 10
    radii_mm: tuple[float, float] = (14.0, 44.0)  # 11 to 357 ml
    scales: int = 9
    min_edge: float = 0.2  # in local contrast a cell
    peaks: int = 1  # each is tried as a start
    margin_radii: float = 0.0  # no centre lies closer to the scan's edge
    trial_steps: int = 4
    votes_a_mm: float = 1500.0  # so many make up for a millimetre of the detector's misfit


@dataclass(frozen=True)
class Review(Settings):
    """Beyond these, a result needs review."""

    expectation: Expectation = Expectation()
    min_agreement: float = 0.91  # this and the next stand in where there is no expectation
    max_correction: float = 0.042
    max_misfit_mm: float | None = None
    min_presence: float = 0.5
    plausible_ml: tuple[float, float] = (8.0, 350.0)
    max_share_unseen: float = 0.1  # of the gland's surface, by a further channel
    face_mm: float = 4.5
    max_share_near_face: float = 0.7
    max_share_at_face: float = 0.3
    # Converters write a step of exactly 1 mm for none. A true one covers the gland, which is then about round.
    min_covered_mm: float = 50.0
    min_roundness: float = 0.7


@dataclass(frozen=True)
class MrSpecification(Specification):
    """What an MR model takes and gives."""

    modalities: tuple[str, ...] = ("MR",)
    preprocessing: Preprocessing = Preprocessing()
    locator: Locator = Locator()
    box: BoxSearch = BoxSearch()
    cascade_probe: Probe = Probe(7.0, 0.75, 1.5)
    coarse_probe: Probe = Probe(20.0, 2.0)
    fine_probe: Probe = Probe(5.0, 0.5)
    hough: Hough = Hough()
    review: Review = Review()

    def with_several_starts(self) -> "MrSpecification":
        """As a new model has it. The defaults are what a stored model without these values means."""
        return replace(
            self,
            box=replace(self.box, start_scales=(1.0, 0.7, 1.5), start_parts=2, good_score=2.0),
            hough=replace(self.hough, peaks=8, margin_radii=0.5),
            review=replace(self.review, max_misfit_mm=4.0),
        )
