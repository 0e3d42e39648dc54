"""The paper's multi-scale residual network, and the standard U-Net that it is compared with."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from prostaray.models.layers import ConvBlock, Residual
from prostaray.models.resnet import WIDTHS, ResNet

KERNELS = (3, 5, 7, 9, 11)
DIRECT_WIDTH, FORWARDED_WIDTH = 16, 16


def _sized_like(features: Tensor, other: Tensor) -> Tensor:
    """The published strides, 1 to 5, do not nest: what a whole stride cannot match is resized."""
    if features.shape[2:] == other.shape[2:]:
        return features
    return F.interpolate(features, other.shape[2:], mode="bilinear")


def _residual(width: int, depth: int) -> Residual:
    return Residual(*(ConvBlock(width, width, (3, 3)) for _ in range(depth)))


class MultiScaleNetwork(nn.Module):
    """Takes (n, rows, columns). Every scale sees the image directly, and the features of every finer scale.

    A pretrained encoder's features are added to the three middle scales.
    """

    def __init__(
        self, strides: Sequence[int], widths: Sequence[int], structures: int = 0, encoder: bool = False
    ) -> None:
        super().__init__()
        direct = zip([widths[0], *[DIRECT_WIDTH] * 4], KERNELS, strides, strict=True)
        self.direct = nn.ModuleList(ConvBlock(1, width, (size, size), stride) for width, size, stride in direct)
        self.forwarding, self.down = nn.ModuleList(), nn.ModuleList()
        for level, width in enumerate(widths):
            # The scale just above is the main path, and keeps its width.
            outputs = [width if finer == level - 1 else FORWARDED_WIDTH for finer in range(level)]
            ratios = [strides[level] // stride for stride in strides[:level]]
            self.forwarding.append(nn.ModuleList(map(nn.Conv2d, widths, outputs, ratios, ratios)))
            mix = ConvBlock(DIRECT_WIDTH + sum(outputs), width, (1, 1)) if level else nn.Identity()
            self.down.append(nn.Sequential(mix, _residual(width, 1 if level < 2 else 2)))
        ratios = [coarse // fine for fine, coarse in pairwise(strides)]
        self.transposed = nn.ModuleList(map(nn.ConvTranspose2d, widths[1:], widths, ratios, ratios))
        self.up = nn.ModuleList(_residual(width, 1) for width in widths[:-1])
        self.head = nn.Sequential(nn.Conv2d(widths[0], strides[0] ** 2, 1), nn.PixelShuffle(strides[0]))
        self.structures = nn.Conv2d(widths[0], structures * strides[0] ** 2, 1) if structures else None
        self.encoder = ResNet() if encoder else None
        self.joins = nn.ModuleList(ConvBlock(*pair, (1, 1)) for pair in zip(WIDTHS * encoder, widths[1:], strict=False))

    def encoded(self, images: Tensor) -> list[Tensor]:
        """The encoder's features, which are the same for all folds. Each image is normalised by itself."""
        return (
            [torch.cat(level) for level in zip(*map(self.encoder, images[:, None]), strict=True)]
            if self.encoder
            else []
        )

    def forward(self, images: Tensor, encoded: Sequence[Tensor] = ()) -> Tensor:
        """Returns the logits as (n, output, rows, columns), the gland's first."""
        encoded, scales = encoded or self.encoded(images), list[Tensor]()
        for level, (direct, forwarding, down) in enumerate(zip(self.direct, self.forwarding, self.down, strict=True)):
            own = direct(images[:, None]).contiguous(memory_format=torch.channels_last)
            finer = [_sized_like(conv(scale), own) for conv, scale in zip(forwarding, scales, strict=True)]  # type: ignore[call-overload]
            mix, block = down.children()
            own = mix(torch.cat([own, *finer], 1) if finer else own)
            if 0 < level <= len(encoded):
                own = own + _sized_like(self.joins[level - 1](encoded[level - 1]), own)
            scales.append(block(own))
        features = scales.pop()
        for level in reversed(range(len(scales))):
            features = self.up[level](scales[level] + _sized_like(self.transposed[level](features), scales[level]))
        if self.structures is None:
            return self.head(features)
        return torch.cat([self.head(features), self.head[1](self.structures(features))], 1)


class StandardUNet(nn.Module):
    """Ronneberger et al. (2015), with padding and batch normalisation, as wide as the network above."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()

        def double(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(ConvBlock(inputs, outputs, (3, 3)), ConvBlock(outputs, outputs, (3, 3)))

        self.down = nn.ModuleList(map(double, (1, *widths), widths))
        self.transposed = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in pairwise(widths))
        self.up = nn.ModuleList(double(2 * width, width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], 1, 1)

    def encoded(self, images: Tensor) -> list[Tensor]:
        """It has no pretrained encoder."""
        return []

    def forward(self, images: Tensor, _: Sequence[Tensor] = ()) -> Tensor:
        """Returns the logits as (n, output, rows, columns), the gland's first."""
        scales = [self.down[0](images[:, None])]
        for down in self.down[1:]:
            scales.append(down(F.max_pool2d(scales[-1], 2)))
        features = scales.pop()
        for level in reversed(range(len(scales))):
            features = self.up[level](torch.cat([scales[level], self.transposed[level](features)], 1))
        return self.head(features)
