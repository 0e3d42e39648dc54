// The open case and how it is shown: what every pane and thumbnail draws from.

import { Block, VIEWS, outline } from "./volumes.js";

const FIELD = 1.9; // the side of a view, in lengths of the gland
const REFERENCE = "#35d6f0";
const UNSURE = [255, 64, 160];
const scratch = document.createElement("canvas");

export class Scene {
  constructor(details, greys) {
    this.grid = details.grid;
    this.scan = new Block(greys, this.grid.shape);
    this.planes = [...this.grid.planes];
    this.uncertainty = null;
    this.update(details);
    this.reset();
  }

  update(details) {
    this.details = details;
    this.structures = details.structures.map(({ name, colour, mask, reference }) => ({
      name,
      colour: `rgb(${colour})`,
      mask: Block.unpacked(mask),
      reference: reference && Block.unpacked(reference),
    }));
  }

  // Centres the gland, and fits the window to the grey values around it.
  reset() {
    const { mask, reference } = this.structures[0];
    const gland = [reference, mask].find((block) => block?.values.length);
    const { start, shape } = gland ?? this.scan;
    const { spacing } = this.grid;
    this.centre = start.map((first, axis) => first + (shape[axis] - 1) / 2);
    this.cursor = this.centre.map(Math.round);
    const shown = [0, 1, 2].filter((axis) => this.planes.length > 1 || axis !== this.planes[0]);
    const longest = (sizes) => Math.max(...shown.map((axis) => sizes[axis] * spacing[axis]));
    this.fieldMm = Math.min(FIELD * longest(shape), longest(this.grid.shape));
    this.home = [...this.centre];
    this.zoom = this.level = this.width = 0;

    const greys = new Uint16Array(20000).map((_, i) => {
      const [z, y, x] = [0.8191725, 0.6710436, 0.5497005].map((step, axis) => {
        const index = Math.round(this.centre[axis] + (((i * step) % 1) - 0.5) * shape[axis] * (axis ? 1.4 : 1));
        return Math.min(Math.max(index, 0), this.grid.shape[axis] - 1);
      });
      return this.scan.values[(z * this.grid.shape[1] + y) * this.grid.shape[2] + x];
    }).sort();
    this.usual = [greys[100], Math.max(greys[19900], greys[100] + 1)];
  }

  // From a view's voxel indices to the pixels of a canvas of this size.
  placement(axis, width, height, centre = this.centre, zoom = this.zoom) {
    const { across, down, sign } = VIEWS[axis];
    const scale = (Math.min(width, height) / this.fieldMm) * 2 ** zoom;
    return new DOMMatrix()
      .translate(width / 2, height / 2)
      .scale(scale * this.grid.spacing[across], scale * this.grid.spacing[down] * sign)
      .translate(-centre[across], -centre[down]);
  }

  // `options` are outlines, uncertainty, the structure to stress, and the width of lines.
  draw(context, axis, index, placement, options) {
    context.resetTransform();
    context.clearRect(0, 0, context.canvas.width, context.canvas.height);
    const [low, high] = this.usual;
    const range = (high - low) * 2 ** this.width;
    const black = (low + high) / 2 + this.level * (high - low) - range / 2;
    paint(context, this.scan.slice(axis, index), placement, (pixels, at, value) => {
      pixels[at] = pixels[at + 1] = pixels[at + 2] = ((value - black) * 255) / range;
      pixels[at + 3] = 255;
    });
    if (options.uncertainty && this.uncertainty) {
      paint(context, this.uncertainty.slice(axis, index), placement, (pixels, at, value) => {
        pixels.set(UNSURE, at);
        pixels[at + 3] = 0.65 * value;
      });
    }
    if (!options.outlines) return;
    context.lineJoin = "round";
    const stressed = this.structures.find(({ name }) => name === options.stressed) ?? this.structures[0];
    for (const own of [...this.structures.filter((one) => one !== stressed), stressed]) {
      const path = placed(outline(own.mask.slice(axis, index)), placement);
      context.strokeStyle = context.fillStyle = own.colour;
      context.lineWidth = options.line * (own === stressed ? 1.6 : 1);
      context.stroke(path);
      context.globalAlpha = 0.16;
      if (own === stressed && options.filled) context.fill(path, "evenodd");
      context.globalAlpha = 1;
    }
    if (stressed.reference) {
      context.strokeStyle = REFERENCE;
      context.setLineDash([4 * options.line, 3 * options.line]);
      context.stroke(placed(outline(stressed.reference.slice(axis, index)), placement));
      context.setLineDash([]);
    }
  }
}

function placed(path, placement) {
  const moved = new Path2D();
  moved.addPath(path, placement);
  return moved;
}

function paint(context, slice, placement, colour) {
  if (!slice?.values.length) return;
  const { values, width, height, left, top } = slice;
  const picture = new ImageData(width, height);
  for (let i = 0; i < values.length; i++) colour(picture.data, 4 * i, values[i]);
  Object.assign(scratch, { width, height }).getContext("2d").putImageData(picture, 0, 0);
  context.setTransform(placement);
  context.drawImage(scratch, left - 0.5, top - 0.5);
  context.resetTransform();
}
