"""The detail stage: the gland's box once more, finer, through a wider network with a pretrained encoder beside it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from prostaray.models.mr.cascade.gland import GlandStage
from prostaray.models.mr.cascade.unet import UNet
from prostaray.models.resnet import WIDTHS, ResNet
from prostaray.models.stage import Weights, with_prefix_removed

ENCODER = "detail.encoder"  # the prefix of the weights that all folds share
SLICES_A_CELL = (1, 2, 4)  # at the U-Net's three coarser levels


def encoded(encoder: nn.Module, boxes: Tensor) -> list[Tensor]:
    """The encoder's features of each box, on the grids of the U-Net's levels."""
    levels = zip(*map(encoder, boxes), strict=True)
    return [
        torch.stack([own.movedim(1, -1) for own in level]).unflatten(1, (-1, count)).mean(2).movedim(-1, 1)
        for level, count in zip(levels, SLICES_A_CELL, strict=True)
    ]


class _WithEncoder(UNet):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.encoder = ResNet()

    def forward(self, boxes: Tensor, channels: Tensor | None = None, _: Sequence[Tensor] = ()) -> Tensor:
        return super().forward(boxes, channels, encoded(self.encoder, boxes))


@dataclass(frozen=True)
class DetailStage(GlandStage):
    """In training, a network holds the encoder. For inference the stage does, and runs it once for all folds."""

    name: str = "detail"
    encoder: nn.Module | None = field(default=None, compare=False)
    step_cost = 20

    def network(self) -> nn.Module:
        """The U-Net."""
        own, kind = self.specification, _WithEncoder if self.encoder is None else UNet
        return kind(self.widths, True, len(own.channels) - 1, len(own.structures), tuple(self.growth.tolist()), WIDTHS)

    def start(self, network: Any, earlier: Weights, examples: Sequence[Any]) -> None:
        """A new network starts from the encoder's weights alone."""
        network.load_state_dict(network.state_dict() | with_prefix_removed(self.name, earlier))

    def _arguments(self, inputs: list[Tensor]) -> dict[str, Any]:
        assert self.encoder is not None
        return super()._arguments(inputs) | {"encoded": encoded(self.encoder, inputs[0])}
