"""Building blocks and the loss that the dense networks share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from prostaray.models.stage import Average


class ConvBlock(nn.Sequential):
    """Convolution, batch normalisation and ReLU, in as many dimensions as `kernel` has."""

    def __init__(
        self, inputs: int, outputs: int, kernel: tuple[int, ...], stride: int | tuple[int, ...] = 1, pad: bool = True
    ) -> None:
        convolution, norm = (nn.Conv2d, nn.BatchNorm2d) if len(kernel) == 2 else (nn.Conv3d, nn.BatchNorm3d)
        padding = tuple(pad * (size - 1) // 2 for size in kernel)
        super().__init__(
            convolution(inputs, outputs, kernel, stride, padding, bias=False),  # type: ignore[arg-type]
            norm(outputs),
            nn.ReLU(inplace=True),
        )


class Residual(nn.Sequential):
    """Layers whose input is added to their output."""

    def forward(self, input: Tensor) -> Tensor:
        """Adds the input to the layers' output."""
        return input + super().forward(input)


def fused(network: nn.Module) -> nn.Module:
    """For inference: each normalisation folded into the convolution before it."""
    for unit in network.modules():
        if isinstance(unit, ConvBlock):
            unit[0], unit[1] = fuse_conv_bn_eval(unit[0], unit[1]), nn.Identity()  # type: ignore[type-var, arg-type]
    return network


def dice_loss(logits: Tensor, target: Tensor, average: Average, cross_entropy: float) -> Tensor:
    """Soft Dice over the whole batch, so that rows without a gland count too, plus weighted cross-entropy."""
    logits, target = logits.float(), target.float()
    probability = logits.sigmoid()
    entropy = F.binary_cross_entropy_with_logits(logits, target)
    overlap, total, entropy = average(
        torch.stack([(probability * target).mean(), (probability + target).mean(), entropy])
    )
    return 1 - 2 * overlap / (total + 1e-6) + cross_entropy * entropy
