"""An ImageNet ResNet-18 up to its third layer, as a fixed source of features. Its weights keep timm's names."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTHS = (64, 128, 256)  # at strides 4, 8 and 16


class _Kernel(nn.Module):
    weight: Tensor

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.register_buffer("weight", torch.zeros(outputs, inputs, size, size))

    def forward(self, slices: Tensor) -> Tensor:
        # Grey is the same in red, green and blue.
        weight = self.weight.sum(1, keepdim=True) if slices.shape[1] == 1 else self.weight
        return F.conv2d(slices, weight, None, self.stride, weight.shape[-1] // 2).contiguous(
            memory_format=torch.channels_last
        )


class _Norm(nn.Module):
    """By the statistics of the slices themselves. ImageNet's do not fit scans, and stored ones would differ by fold."""

    weight: Tensor
    bias: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.ones(width))
        self.register_buffer("bias", torch.zeros(width))

    def forward(self, features: Tensor) -> Tensor:
        return F.batch_norm(features, None, None, self.weight, self.bias, training=True)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = _Kernel(inputs, outputs, 3, stride), _Norm(outputs)
        self.conv2, self.bn2 = _Kernel(outputs, outputs, 3), _Norm(outputs)
        self.downsample = nn.Sequential(*([_Kernel(inputs, outputs, 1, stride), _Norm(outputs)] if stride > 1 else []))

    def forward(self, features: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_())) + self.downsample(features)).relu_()


class ResNet(nn.Module):
    """It has no parameters, so nothing trains it, and all folds share one."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = _Kernel(3, WIDTHS[0], 7, 2), _Norm(WIDTHS[0])
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(inputs, outputs), _Block(outputs, outputs))
            for inputs, outputs in zip((WIDTHS[0], *WIDTHS), WIDTHS, strict=False)
        )

    def forward(self, slices: Tensor) -> list[Tensor]:
        """From one scan's (slice, row, column) values to (slice, feature, row, column) at each stride."""
        features = F.max_pool2d(self.bn1(self.conv1(slices[:, None])).relu_(), 3, 2, 1)
        return [features := layer(features) for layer in (self.layer1, self.layer2, self.layer3)]
