"""Small pictures with contours. They show only the gland's surroundings: ultrasound frames carry burned-in names."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image as Pillow

from prostaray.geometry.image import AXIAL_AXES, PLANES, Image
from prostaray.geometry.metrics import Spacing, bounding_box

PICTURE_BUDGET_BYTES = 6_000_000  # of one page
MARGIN = 0.2  # of the gland's longest side, on every side
SIDE = 1000  # contours are drawn on a square of this many units
STROKES = {"predicted": "#ffb020", "reference": "#35d6f0"}
STORED_PLANES = ("slice", "along a row", "along a column")


@dataclass(frozen=True)
class Picture:
    """A small view of an image, with contours to draw over it."""

    caption: str
    jpeg: bytes  # square; empty when there is no image to show
    contours: Mapping[str, str] = field(default_factory=dict)  # SVG path data by name

    @property
    def size_bytes(self) -> int:
        """About how much it adds to a report."""
        return len(self.jpeg) + sum(map(len, self.contours.values()))


@dataclass(frozen=True, eq=False)
class Window:
    """The part of a 2D image that is shown, centred on a square at its true proportions."""

    box: tuple[slice, ...]
    spacing_mm: np.ndarray

    @staticmethod
    def around(gland: np.ndarray, spacing_mm: Spacing) -> "Window":
        """The whole image if the gland is empty."""
        spacing = np.asarray(spacing_mm, dtype=float)
        box = bounding_box(gland) if gland.any() else tuple(slice(0, size) for size in gland.shape)
        longest_mm = max((side.stop - side.start) * step for side, step in zip(box, spacing, strict=True))
        margins = np.ceil(MARGIN * longest_mm / spacing).astype(int)
        sides = zip(box, margins, gland.shape, strict=True)
        return Window(tuple(slice(max(s.start - m, 0), min(s.stop + m, size)) for s, m, size in sides), spacing)

    @property
    def _shape(self) -> np.ndarray:
        return np.array([side.stop - side.start for side in self.box])

    @property
    def _share_of_square(self) -> np.ndarray:
        extent_mm = self._shape * self.spacing_mm
        return extent_mm / extent_mm.max()

    def jpeg(self, values: np.ndarray, pixels: int) -> bytes:
        """The window's part of an image, as a square JPEG."""
        crop = values[self.box].astype(np.float32)
        low, high = np.percentile(crop, [1, 99])
        grey = np.clip((crop - low) / (high - low or 1), 0, 1) * 255
        height, width = np.maximum(np.round(self._share_of_square * pixels), 1).astype(int).tolist()
        square = Pillow.new("L", (pixels, pixels))
        resized = Pillow.fromarray(grey.astype(np.uint8)).resize((width, height), Pillow.Resampling.BICUBIC)
        square.paste(resized, ((pixels - width) // 2, (pixels - height) // 2))
        stream = io.BytesIO()
        square.save(stream, "JPEG", quality=72, optimize=True)
        return stream.getvalue()

    def contour(self, mask: np.ndarray) -> str:
        """A mask's outline in the window, as SVG path data."""
        from skimage import measure  # here, so that segmenting one scan need not load it

        share = self._share_of_square
        paths = []
        # The edge is repeated, so that a contour which leaves the window is drawn open, not closed along it.
        crop = np.pad(mask[self.box], 1, mode="edge")
        for line in sorted(measure.find_contours(crop, 0.5), key=len)[-12:]:
            corners = measure.approximate_polygon(line, 0.4) - 0.5
            points = np.round(SIDE * (corners / self._shape * share + (1 - share) / 2)).astype(int)
            paths.append("M" + " ".join(f"{x} {y}" for y, x in points.tolist()))
        return "".join(paths)


def as_svg(pictures: Sequence[Picture], line: int = 6) -> str:
    """The pictures side by side, with their contours."""
    parts = []
    for index, picture in enumerate(pictures):
        jpeg = base64.b64encode(picture.jpeg).decode()
        parts.append(
            f'<svg x="{index * SIDE}" width="{SIDE}" height="{SIDE}"><rect width="{SIDE}" height="{SIDE}" fill="#000"/>'
        )
        parts += [f'<image width="{SIDE}" height="{SIDE}" xlink:href="data:image/jpeg;base64,{jpeg}"/>'] * bool(jpeg)
        parts += [
            *(f'<path d="{path}" stroke="{STROKES[name]}"/>' for name, path in picture.contours.items()),
            "</svg>",
        ]
    spaces = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
    size = f'viewBox="0 0 {max(len(pictures), 1) * SIDE} {SIDE}"'
    return f'<svg {spaces} {size} fill="none" stroke-width="{line}">{"".join(parts)}</svg>'


def draw(
    caption: str, values: np.ndarray | None, masks: Mapping[str, np.ndarray], spacing_mm: Spacing, pixels: int = 160
) -> Picture:
    """Cropped around the first mask. Where that is empty there is nothing safe to show but the contours."""
    gland = next(iter(masks.values()))
    window = Window.around(gland, spacing_mm)
    jpeg = window.jpeg(values, pixels) if values is not None and gland.any() else b""
    return Picture(caption, jpeg, {name: window.contour(mask) for name, mask in masks.items()})


def draw_whole(caption: str, values: np.ndarray, pixels: int = 160) -> Picture:
    """For an image that is cropped already."""
    return Picture(caption, Window.around(np.ones(values.shape, bool), (1, 1)).jpeg(values, pixels))


def draw_planes(named: Mapping[str, Image], scan: Image | None) -> tuple[Picture, ...]:
    """Three planes through the first mask's middle, or one where the image has no third dimension to measure."""
    grid = next(iter(named.values())).grid
    is_volume = grid.shape[0] > 1 and grid.slice_step_known
    upright = is_volume and grid.in_patient_frame

    def shown(image: Image) -> np.ndarray:
        return image.reordered().voxels[::-1] if upright else image.voxels  # the head at the top

    masks = {name: shown(mask) for name, mask in named.items()}
    gland = next((mask for mask in masks.values() if mask.any()), None)
    if gland is None:
        return ()
    values = None if scan is None else shown(scan)
    spacing = grid.spacing_mm[grid.reordering_to(AXIAL_AXES)[0]] if upright else grid.spacing_mm
    pictures = []
    for axis, caption in enumerate((PLANES if upright else STORED_PLANES)[: 3 if is_volume else 1]):
        areas = np.count_nonzero(gland, axis=tuple(other for other in range(3) if other != axis))
        middle = int(np.searchsorted(areas.cumsum(), areas.sum() / 2))
        plane = None if values is None else values.take(middle, axis)
        cuts = {name: mask.take(middle, axis) for name, mask in masks.items()}
        pictures.append(draw(caption, plane, cuts, np.delete(spacing, axis)))
    return tuple(pictures)
