"""Draws the README's picture: a generated phantom, segmented by the packaged model. Run it from the root."""

import numpy as np
from matplotlib.figure import Figure

from prostaray.data.phantoms import mr_phantom
from prostaray.jobs.loaded_model import open_model

image, truth = mr_phantom(3, pixel_mm=0.7)
(result,) = open_model(None).segmenter.segment([image])
slices = np.flatnonzero(truth.voxels.any((1, 2)))
figure = Figure((9, 2.25), layout="constrained", facecolor="black")
for axes, index in zip(figure.subplots(1, 4), np.linspace(slices[2], slices[-3], 4).astype(int), strict=True):
    axes.imshow(image.voxels[index], cmap="gray")
    axes.contour(truth.voxels[index], [0.5], colors="#35d07f", linewidths=1)
    axes.contour(result.mask.voxels[index], [0.5], colors="#ff8a3d", linewidths=1.4)
    axes.set_axis_off()
figure.savefig("docs/phantom.jpg", dpi=110)
