"""Affinities between images, by a convolutional autoencoder with a self-expression layer.

Γ is N x N on paper. Here each image is expressed by its nearest neighbours among other subjects' images, so Γ is an
N x k table, its diagonal is zero by construction, and memory is linear in N.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn

from prostaray.models.augmentation import Draws
from prostaray.models.settings import Schedule
from prostaray.models.stage import Average, Batch, Stage, Weights, with_prefix_removed
from prostaray.models.trus.settings import Affinity
from prostaray.models.trus.slices import Example

ROWS_AT_ONCE = 256
LASSO_ITERATIONS = 200
# Adam leaves the coefficients that the L1 term removes trembling around zero.
NEGLIGIBLE = 0.01


class Autoencoder(nn.Module):
    """Compresses a thumbnail to a latent vector, and back."""

    def __init__(self, size: int, latent: int) -> None:
        super().__init__()
        flat = (32, size // 8, size // 8)
        self.encoder = nn.Sequential(
            *(layer for a, b in ((1, 16), (16, 32), (32, 32)) for layer in (nn.Conv2d(a, b, 4, 2, 1), nn.ReLU())),
            nn.Flatten(),
            nn.Linear(int(np.prod(flat)), latent),
            # Latents of free size would shrink to nothing, which satisfies any Γ.
            nn.LayerNorm(latent, elementwise_affine=False),
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent, int(np.prod(flat))),
            nn.Unflatten(1, flat),
            *(
                layer
                for a, b in ((32, 32), (32, 16), (16, 1))
                for layer in (nn.ReLU(), nn.ConvTranspose2d(a, b, 4, 2, 1))
            ),
        )

    def encode(self, images: Tensor) -> Tensor:
        """The images' latent vectors."""
        return self.encoder(4 * images[:, None].float() - 1).float()

    def misfit(self, latents: Tensor, images: Tensor) -> Tensor:
        """‖X̂ - X‖², summed over each image's pixels as the published weights assume."""
        return (self.decoder(latents)[:, 0].float() - images).square().sum((1, 2))


class SelfExpression(nn.Module):
    """The autoencoder with Γ, which expresses each latent vector by its neighbours'."""

    latents: Tensor
    neighbours: Tensor

    def __init__(self, settings: Affinity, images: int) -> None:
        super().__init__()
        count = min(settings.neighbours, images - 1)
        self.autoencoder = Autoencoder(settings.size, settings.latent)
        self.gamma = nn.Parameter(torch.zeros(images, count))
        self.register_buffer("latents", torch.zeros(images, settings.latent))
        self.register_buffer("neighbours", torch.zeros(images, count, dtype=torch.long))


def nearest_other_subjects(latents: Tensor, subjects: Tensor, count: int) -> Tensor:
    """Slices of one subject resemble each other most, but sampling needs the affinities between subjects."""
    directions = F.normalize(latents, dim=1)
    found = torch.empty(len(latents), count, dtype=torch.long, device=latents.device)
    for rows in torch.arange(len(latents), device=latents.device).split(ROWS_AT_ONCE):
        likeness = (directions[rows] @ directions.T).abs_().masked_fill_(subjects[rows, None] == subjects, -1)
        values, columns = likeness.topk(count)
        # With too few images of others, the nearest is repeated.
        found[rows] = torch.where(values < 0, columns[:, :1], columns)
    return found


def sparse_coefficients(latents: Tensor, neighbours: Tensor, sparsity: float) -> Tensor:
    """Minimises ‖z - Σ γ z_neighbour‖² + sparsity ‖γ‖₁ for every row, by FISTA."""
    result = torch.empty(neighbours.shape, device=latents.device)
    for rows in torch.arange(len(latents), device=latents.device).split(ROWS_AT_ONCE):
        atoms = latents[neighbours[rows]]
        gram, wanted = atoms @ atoms.mT, atoms @ latents[rows, :, None]
        step = 1 / (gram.norm(dim=(1, 2), keepdim=True) + 1e-12)
        gamma = ahead = torch.zeros_like(wanted)
        for iteration in range(LASSO_ITERATIONS):
            moved = ahead - step * (gram @ ahead - wanted)
            before, gamma = gamma, moved.sign() * (moved.abs() - step * sparsity / 2).clamp(min=0)
            ahead = gamma + (gamma - before) * iteration / (iteration + 3)
        result[rows] = gamma[:, :, 0]
    return result


class _ThumbnailStage(Stage):
    def draw(self, examples: Sequence[Example], draws: Draws) -> Batch:
        return {
            "image": torch.tensor(np.stack([own.thumbnail for own in examples]), device=draws.device),
            "number": torch.tensor([own.number for own in examples], device=draws.device),
        }


@dataclass(frozen=True)
class AutoencoderStage(_ThumbnailStage):
    """The first stage: reconstruction alone."""

    settings: Affinity
    schedule: Schedule
    name: str = "autoencoder"

    def network(self) -> nn.Module:
        """The autoencoder."""
        return Autoencoder(self.settings.size, self.settings.latent)

    def loss(self, network: Any, batch: Batch, average: Average) -> Tensor:
        """The mean squared error of the reconstruction."""
        return average(network.misfit(network.encode(batch["image"]), batch["image"]).mean())


@dataclass(frozen=True)
class SelfExpressionStage(_ThumbnailStage):
    """The second stage: reconstruction through Γ."""

    settings: Affinity
    schedule: Schedule
    images: int
    name: str = "self-expression"

    def network(self) -> nn.Module:
        """The autoencoder with Γ."""
        return SelfExpression(self.settings, self.images)

    @torch.no_grad()
    def start(self, network: Any, earlier: Weights, examples: Sequence[Example]) -> None:
        """Γ starts at its optimum for the first stage's latents: gradient steps would take many epochs."""
        network.autoencoder.load_state_dict(with_prefix_removed(AutoencoderStage.name, earlier))
        device = network.latents.device
        for first in range(0, len(examples), ROWS_AT_ONCE):
            images = np.stack([case.thumbnail for case in examples[first : first + ROWS_AT_ONCE]])
            network.latents[first : first + len(images)] = network.autoencoder.encode(
                torch.tensor(images, device=device)
            )
        subjects = torch.tensor([case.subject for case in examples], device=device)
        network.neighbours.copy_(nearest_other_subjects(network.latents, subjects, network.gamma.shape[1]))
        ratio = self.settings.sparsity / self.settings.self_expression
        network.gamma.copy_(sparse_coefficients(network.latents, network.neighbours, ratio))

    def loss(self, network: Any, batch: Batch, average: Average) -> Tensor:
        """Equation 2 over the batch's columns. The neighbours' latents are those of their last turn."""
        numbers, latents = batch["number"], network.autoencoder.encode(batch["image"])
        gamma = F.embedding(numbers, network.gamma)
        expressed = (gamma[:, :, None] * network.latents[network.neighbours[numbers]]).sum(1)
        network.latents[numbers] = latents.detach()
        losses = (
            network.autoencoder.misfit(expressed, batch["image"])
            + self.settings.self_expression * (latents - expressed).square().sum(1)
            + self.settings.sparsity * gamma.abs().sum(1)
        )
        return average(losses.mean())


def stages(settings: Affinity, images: int) -> tuple[Stage, ...]:
    """The two stages that learn the affinities between this many images."""
    return AutoencoderStage(settings, settings.autoencoder), SelfExpressionStage(settings, settings.joint, images)


def affinity_matrix(gamma: np.ndarray, neighbours: np.ndarray) -> sparse.csr_array:
    """C = |Γ| + |Γᵀ|."""
    sizes = np.abs(gamma)
    rows, places = np.nonzero(sizes > NEGLIGIBLE * sizes.max(1, keepdims=True))
    half = sparse.csr_array((sizes[rows, places], (rows, neighbours[rows, places])), shape=(len(gamma),) * 2)
    return (half + half.T).tocsr()


def learned_affinities(weights: Weights) -> sparse.csr_array:
    """The affinity matrix, from the finished stages' weights."""
    own = with_prefix_removed(SelfExpressionStage.name, weights)
    return affinity_matrix(own["gamma"].numpy(), own["neighbours"].numpy())
