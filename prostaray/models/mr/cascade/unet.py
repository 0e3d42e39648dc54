"""A small 3D U-Net for thick slices, which spends little at full resolution."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from prostaray.models.layers import ConvBlock, Residual

IN_PLANE, ACROSS, CUBE = (1, 3, 3), (3, 1, 1), (3, 3, 3)
SHAPE_MULTIPLE = (4, 16, 16)


def _block(width: int) -> Residual:
    return Residual(ConvBlock(width, width, IN_PLANE), ConvBlock(width, width, ACROSS))


class UNet(nn.Module):
    """Takes (n, slices, rows, columns). With `placed`, it is told where in the box a voxel is.

    `encoded` are the widths of another encoder's features, which are added to its three coarser levels.
    """

    def __init__(
        self,
        widths: tuple[int, int, int, int],
        placed: bool,
        channels: int = 0,
        structures: int = 0,
        growth: tuple[float, ...] = (1, 1, 1),
        encoded: tuple[int, ...] = (),
    ) -> None:
        super().__init__()
        a, b, c, d = widths
        self.stem = nn.Conv3d(1, a, (1, 4, 4), (1, 2, 2), (0, 1, 1), bias=False)
        self.place = nn.Linear(3, a, bias=False) if placed else None
        self.down = nn.ModuleList(
            [
                nn.Sequential(nn.BatchNorm3d(a), nn.ReLU(inplace=True)),
                nn.Sequential(ConvBlock(a, b, IN_PLANE, (1, 2, 2)), _block(b)),
                nn.Sequential(ConvBlock(b, c, CUBE, 2), _block(c)),
                nn.Sequential(ConvBlock(c, d, CUBE, 2), _block(d), _block(d)),
            ]
        )
        self.narrow = nn.ModuleList(nn.Conv3d(wide, thin, 1) for thin, wide in ((a, b), (b, c), (c, d)))
        self.up = nn.ModuleList([ConvBlock(a, a, IN_PLANE), Residual(ConvBlock(b, b, IN_PLANE)), _block(c)])
        self.head, self.growth = nn.Conv3d(a, 4, 1), growth
        # Layers of their own, so that a trained network can be given more. A channel comes with its field of view.
        self.channels = nn.Conv3d(2 * channels, a, (1, 4, 4), (1, 2, 2), (0, 1, 1), bias=False) if channels else None
        self.structures = nn.Conv3d(a, 4 * structures, 1) if structures else None
        self.joins = nn.ModuleList(ConvBlock(*pair, (1, 1, 1)) for pair in zip(encoded, (b, c, d), strict=False))

    def forward(self, boxes: Tensor, channels: Tensor | None = None, encoded: Sequence[Tensor] = ()) -> Tensor:
        """Returns the logits as (n, output, slices, rows, columns): the gland's, then each further structure's."""
        features = self.stem(boxes[:, None]).contiguous(memory_format=torch.channels_last_3d)
        if self.channels is not None:
            features = features + self.channels(channels)
        if self.place is not None:
            axes = [
                torch.linspace(-end, end, size, device=boxes.device)
                for end, size in zip(self.growth, features.shape[2:], strict=True)
            ]
            features = features + self.place(torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)).movedim(-1, 0)
        skips = []
        for level, down in enumerate(self.down):
            features = down(features)
            if level and self.joins:
                features = features + self.joins[level - 1](encoded[level - 1])
            skips.append(features)
        for level in (2, 1, 0):
            coarser = F.interpolate(self.narrow[level](features), skips[level].shape[2:])
            features = self.up[level](skips[level] + coarser)
        logits = (
            self.head(features)
            if self.structures is None
            else torch.cat([self.head(features), self.structures(features)], 1)
        )
        return F.pixel_shuffle(logits.transpose(1, 2), 2).transpose(1, 2)
