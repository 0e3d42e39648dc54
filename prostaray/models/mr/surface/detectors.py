"""Boundary detectors: from a subvolume along a triangle's normal to the signed distance to the boundary.

Each takes (n, 40, 25) subvolumes, the triangles' numbers and whether each is seen mirrored, and returns distances and
their spreads in millimetres. A detector that does not know its spread gives one.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from prostaray.geometry.mesh import icosphere, unit
from prostaray.models.layers import ConvBlock
from prostaray.models.stage import Average

DEPTH, WIDTH, CHANNELS = 40, 5, 32
TRIANGLES = 1280


def _as_planes(subvolumes: Tensor) -> Tensor:
    # One image of n rows and 40 columns with 25 channels, already channels-last in memory.
    return subvolumes[None].permute(0, 3, 1, 2)


def _table_1(features: int) -> list[ConvBlock]:
    sizes = [(WIDTH**2, CHANNELS, 7), (CHANNELS, CHANNELS, 7), (CHANNELS, CHANNELS, 7)]
    sizes += [(CHANNELS, features, 22), (features, features, 1)]
    return [ConvBlock(inputs, outputs, (1, length), pad=False) for inputs, outputs, length in sizes]


class PublishedNetwork(nn.Module):
    """Table 1 of the paper, with or without its per-triangle weighting."""

    def __init__(self, capture_mm: float, locally_adaptive: bool) -> None:
        super().__init__()
        self.capture_mm = capture_mm
        self.features = nn.Sequential(*_table_1(CHANNELS))
        self.weighting = nn.Parameter(torch.ones(TRIANGLES, CHANNELS)) if locally_adaptive else None
        self.head = nn.Linear(CHANNELS, 1)

    def forward(self, subvolumes: Tensor, triangles: Tensor, mirrored: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the distances, and spreads of one."""
        features = self.features(_as_planes(subvolumes))[0, :, :, 0].T
        if self.weighting is not None:
            features = features * F.embedding(triangles, self.weighting)
        distances = self.head(features)[:, 0].float() * self.capture_mm / 2
        return distances, torch.ones_like(distances)

    def loss(self, subvolumes: Tensor, triangles: Tensor, mirrored: Tensor, wanted: Tensor, average: Average) -> Tensor:
        """The root mean square error of the distances."""
        return average((self(subvolumes, triangles, mirrored)[0] - wanted).square().mean()).sqrt()


class SpreadNetwork(nn.Module):
    """Table 1, steered by a smooth function of the place on the gland, and saying how sure it is."""

    places: Tensor

    def __init__(self) -> None:
        super().__init__()
        first, *rest = _table_1(2 * CHANNELS)
        self.first, self.rest = first, nn.Sequential(*rest)
        self.steering = nn.Sequential(nn.Linear(3, 2 * CHANNELS), nn.ReLU(), nn.Linear(2 * CHANNELS, 4 * CHANNELS))
        self.head = nn.Linear(2 * CHANNELS, 2)
        sphere = icosphere()
        self.register_buffer("places", torch.tensor(unit(sphere.centring @ sphere.directions), dtype=torch.float32))

    def forward(self, subvolumes: Tensor, triangles: Tensor, mirrored: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the distances and their spreads."""
        places = self.places[triangles]
        places = torch.cat([places[:, :2], torch.where(mirrored, -places[:, 2], places[:, 2])[:, None]], 1)
        gain, bias, weighting = self.steering(3 * places).split([CHANNELS, CHANNELS, 2 * CHANNELS], 1)
        first = self.first(_as_planes(subvolumes))[0].permute(1, 2, 0)
        features = self.rest(_as_planes(torch.addcmul(bias[:, None], first, 1 + gain[:, None])))[0, :, :, 0].T
        distances, spreads = self.head(features * (1 + weighting)).float().T
        return 3 * distances, F.softplus(spreads) + 0.3

    def loss(self, subvolumes: Tensor, triangles: Tensor, mirrored: Tensor, wanted: Tensor, average: Average) -> Tensor:
        """The negative log-likelihood of the true distances."""
        distances, spreads = self(subvolumes, triangles, mirrored)
        return average(((distances - wanted).abs() / spreads + spreads.log()).mean())  # Laplace likelihood


class DesignedFeatures(nn.Module):
    """The paper's baseline: for each triangle, the edge feature that missed least in Simulated Search.

    A feature is a damped gradient along the normal, of one sign, that counts only where the grey values inside and
    outside lie in given intervals.
    """

    INTERVALS = ((-1e4, 1e4), (-1e4, -0.3), (-0.7, 0.7), (0.3, 1e4))
    SATURATIONS = (0.3, 1.0)
    DISTANCE_PENALTY = 0.3
    misses: Tensor

    def __init__(self, capture_mm: float, step_mm: float) -> None:
        super().__init__()
        self.capture_mm, self.step_mm = capture_mm, step_mm
        self.register_buffer("misses", torch.zeros(TRIANGLES, 2 * len(self.SATURATIONS) * len(self.INTERVALS) ** 2))

    def _candidates(self, subvolumes: Tensor) -> Tensor:
        """(n, feature): where on the search line each feature responds most."""
        profile = subvolumes.float().mean(2)
        sides = profile.unfold(1, 3, 1).mean(2)
        offsets = (torch.arange(DEPTH - 5, device=profile.device) - (DEPTH - 6) / 2) * self.step_mm
        skip = max(0, round((DEPTH - 6) / 2 - self.capture_mm / self.step_mm))
        reach = slice(skip, DEPTH - 5 - skip)
        inside, outside, offsets = sides[:, :-3][:, reach], sides[:, 3:][:, reach], offsets[reach]
        gradient = outside - inside
        damped = torch.stack(
            [gradient * g * (g + gradient.abs()) / (g * g + gradient**2) / g for g in self.SATURATIONS], 1
        )
        accepted = [torch.stack([(v > low) & (v < high) for low, high in self.INTERVALS], 1) for v in (inside, outside)]
        both = (accepted[0][:, :, None] & accepted[1][:, None]).flatten(1, 2)
        responses = (torch.cat([damped, -damped], 1)[:, :, None] * both[:, None]).flatten(1, 2)
        return offsets[(responses - self.DISTANCE_PENALTY * (offsets / self.capture_mm) ** 2).max(2).indices]

    def forward(self, subvolumes: Tensor, triangles: Tensor, mirrored: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the distances by each triangle's best feature, and spreads of one."""
        distances = self._candidates(subvolumes).gather(1, self.misses[triangles].argmin(1, keepdim=True))[:, 0]
        return distances, torch.ones_like(distances)

    def loss(self, subvolumes: Tensor, triangles: Tensor, mirrored: Tensor, wanted: Tensor, average: Average) -> Tensor:
        """Has no gradient: it learns by adding up each feature's squared misses."""
        misses = (self._candidates(subvolumes) - wanted[:, None]).square()
        chosen = misses.gather(1, self.misses[triangles].argmin(1, keepdim=True))
        self.misses += average(torch.zeros_like(self.misses).index_add_(0, triangles, misses)) * 1e-3
        return average(chosen.mean()).sqrt()
