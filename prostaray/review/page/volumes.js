// Arrays on the scan's grid. An index is [slice, row, column], and a whole number is a voxel's centre.

// For a view along each axis: the axes that run across and down it. The head is at the top, so slices run up.
export const VIEWS = [
  { name: "Axial", across: 2, down: 1, sign: 1, edges: "APRL" },
  { name: "Coronal", across: 2, down: 0, sign: -1, edges: "HFRL" },
  { name: "Sagittal", across: 1, down: 0, sign: -1, edges: "HFAP" },
];

export class Block {
  constructor(values, shape, start = [0, 0, 0]) {
    Object.assign(this, { values, shape, start });
  }

  static unpacked({ data, shape, start }, isBits = true) {
    const text = atob(data);
    const values = new Uint8Array(shape[0] * shape[1] * shape[2]);
    for (let i = 0; i < values.length; i++) {
      values[i] = isBits ? (text.charCodeAt(i >> 3) >> (7 - (i & 7))) & 1 : text.charCodeAt(i);
    }
    return new Block(values, shape, start);
  }

  // One slice of the block, with the index of its first value. Null where the slice misses the block.
  slice(axis, index) {
    const { across, down } = VIEWS[axis];
    const depth = index - this.start[axis];
    if (depth < 0 || depth >= this.shape[axis]) return null;
    const strides = [this.shape[1] * this.shape[2], this.shape[2], 1];
    const [width, height] = [this.shape[across], this.shape[down]];
    const values = new this.values.constructor(width * height);
    for (let y = 0, to = 0; y < height; y++) {
      let from = depth * strides[axis] + y * strides[down];
      for (let x = 0; x < width; x++, from += strides[across]) values[to++] = this.values[from];
    }
    return { values, width, height, left: this.start[across], top: this.start[down] };
  }
}

export function toPatient(grid, index) {
  return grid.origin.map((origin, c) => index.reduce((sum, i, a) => sum + i * grid.spacing[a] * grid.axes[a][c], origin));
}

// Marching squares: closed outlines halfway between the centres inside and outside, as the written contours run.
export function outline(slice) {
  const path = new Path2D();
  if (!slice) return path;
  const { values, width, height, left, top } = slice;
  const at = (x, y) => (x >= 0 && y >= 0 && x < width && y < height ? values[y * width + x] : 0);
  const stride = 2 * width + 4;
  const following = new Map(); // from each crossing to the next, in half steps
  for (let y = -1; y < height; y++) {
    for (let x = -1; x < width; x++) {
      const corners = [at(x, y), at(x + 1, y), at(x + 1, y + 1), at(x, y + 1)];
      if (!((corners[0] + corners[1] + corners[2] + corners[3]) & 3)) continue;
      const corner = (2 * y + 2) * stride + 2 * x + 2;
      const sides = [corner + 1, corner + stride + 2, corner + 2 * stride + 1, corner + stride];
      for (let side = 0; side < 4; side++) {
        if (corners[side] || !corners[(side + 1) & 3]) continue;
        let exit = (side + 1) & 3;
        while (corners[(exit + 1) & 3]) exit = (exit + 1) & 3;
        following.set(sides[side], sides[exit]);
      }
    }
  }
  for (let [point] of following) {
    for (let isFirst = true; following.has(point); isFirst = false) {
      path[isFirst ? "moveTo" : "lineTo"](left + (point % stride) / 2 - 1, top + Math.floor(point / stride) / 2 - 1);
      const next = following.get(point);
      following.delete(point);
      point = next;
    }
    path.closePath();
  }
  return path;
}
