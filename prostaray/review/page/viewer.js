// The linked planes and the row of slices.

import { Pane, element } from "./pane.js";

const LEAST_TILE = 110;
const TILE_ZOOM = 0.35;

export class Viewer {
  scene = null;
  panes = [];
  tool = "look";
  radiusMm = 2.5;
  unsaved = []; // clicks and strokes that the server has yet to answer
  options = { outlines: true, uncertainty: false, stressed: "gland", filled: false };

  // `listeners` are onClick, onStroke, onHover and onDraw.
  constructor(stage, listeners) {
    Object.assign(this, { stage, strip: stage.querySelector("#slices") }, listeners);
    new ResizeObserver(() => this.redraw()).observe(stage);
    this.strip.onscroll = () => this.redraw();
  }

  get isPainting() {
    return this.tool === "brush" || this.tool === "erase";
  }

  get isGlancing() {
    return this.stage.classList.contains("glance");
  }

  show(scene) {
    this.scene = scene;
    this.unsaved = [];
    if (!scene.structures.some(({ name }) => name === this.options.stressed)) this.options.stressed = "gland";
    this.enlarge(scene.planes[0]);
  }

  enlarge(axis) {
    const { scene } = this;
    while (scene.planes[0] !== axis) scene.planes.push(scene.planes.shift());
    this.panes = scene.planes.map((own) => new Pane(this, own));
    this.stage.querySelector("#panes").replaceChildren(...this.panes.map((pane) => pane.element));
    const [acquired] = scene.grid.planes;
    const tiles = Array.from({ length: scene.grid.shape[acquired] }, (_, index) =>
      element("canvas", {
        title: `Slice ${index + 1}`,
        onclick: () => {
          this.glance(false);
          this.scroll(acquired, index - scene.cursor[acquired]);
        },
      }),
    );
    this.strip.replaceChildren(...tiles);
    this.strip.hidden = tiles.length < 2;
    this.glance(this.isGlancing);
  }

  glance(isOn) {
    this.stage.classList.toggle("glance", isOn && !this.strip.hidden);
    this.followed = null;
    this.redraw();
  }

  scroll(axis, steps) {
    this.locate(this.scene.cursor.map((index, own) => index + (own === axis) * steps));
  }

  locate(index) {
    this.scene.cursor = index.map((own, axis) => Math.min(Math.max(Math.round(own), 0), this.scene.grid.shape[axis] - 1));
    this.redraw();
  }

  redraw() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      if (!this.scene) return;
      this.options.filled = this.isPainting;
      for (const pane of this.panes) pane.draw();
      this.drawSlices();
      this.onDraw();
    });
  }

  // Only the tiles in sight that are out of date, and no longer than a frame lasts.
  drawSlices() {
    const { scene, strip, options } = this;
    const [axis] = scene.grid.planes;
    const tiles = [...strip.children];
    if (strip.hidden) return;
    if (this.isGlancing) {
      const fitting = tiles.map((_, i) => Math.min(strip.clientWidth / (i + 1), strip.clientHeight / Math.ceil(tiles.length / (i + 1))));
      strip.style.setProperty("--tile", `${Math.max(Math.floor(Math.max(...fitting)) - 4, LEAST_TILE)}px`);
    }
    if (this.followed !== scene.cursor[axis]) {
      this.followed = scene.cursor[axis];
      tiles.forEach((tile, index) => tile.setAttribute("aria-current", index === this.followed));
      tiles[this.followed].scrollIntoView({ block: "nearest", inline: "center" });
    }
    const side = Math.round(tiles[0].clientWidth * devicePixelRatio);
    const state = JSON.stringify([side, options, scene.level, scene.width, scene.details.version, scene.home, !scene.uncertainty]);
    const [sight, started] = [strip.getBoundingClientRect(), performance.now()];
    for (const [index, tile] of tiles.entries()) {
      const { left, right, top, bottom } = tile.getBoundingClientRect();
      if (tile.state === state || right < sight.left || left > sight.right || bottom < sight.top || top > sight.bottom) continue;
      if (performance.now() - started > 12) return this.redraw();
      const context = Object.assign(tile, { state, width: side, height: side }).getContext("2d");
      const placement = scene.placement(axis, side, side, scene.home, TILE_ZOOM);
      scene.draw(context, axis, index, placement, { ...options, line: (this.isGlancing ? 1 : 0.7) * devicePixelRatio });
      Object.assign(context, { fillStyle: "#dfe6ef", font: `${10 * devicePixelRatio}px system-ui, sans-serif` });
      context.fillText(index + 1, 3 * devicePixelRatio, 11 * devicePixelRatio);
    }
  }
}
