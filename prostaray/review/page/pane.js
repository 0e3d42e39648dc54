// One plane of the viewer, and what the mouse does in it.

import { VIEWS } from "./volumes.js";

const WHEEL_STEP = 40; // a touchpad sends many small steps
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export class Pane {
  constructor(viewer, axis) {
    Object.assign(this, { viewer, axis, scrolled: 0, stroke: null, pointer: null });
    const { placed, planes } = viewer.scene.grid;
    this.canvas = element("canvas");
    this.caption = element("span", { className: "caption" });
    this.title = placed ? VIEWS[axis].name : axis === planes[0] ? "Image" : "Across the slices";
    const edges = ["top", "bottom", "left", "right"].map((className, i) =>
      element("span", { className }, placed ? VIEWS[axis].edges[i] : ""),
    );
    const enlarge = element("button", { onclick: () => viewer.enlarge(axis) }, "Enlarge");
    this.element = element("div", { className: "pane" }, this.canvas, this.caption, ...edges, enlarge);
    this.canvas.onpointerdown = (event) => this.press(event);
    this.canvas.onpointermove = (event) => this.move(event);
    this.canvas.onpointerup = () => this.release();
    this.canvas.onpointercancel = () => (this.drag = this.stroke = null);
    this.canvas.onpointerleave = () => this.hover(null);
    this.canvas.oncontextmenu = (event) => event.preventDefault();
    this.canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  get scene() {
    return this.viewer.scene;
  }

  get placement() {
    return this.scene.placement(this.axis, this.canvas.clientWidth, this.canvas.clientHeight);
  }

  indexAt({ clientX, clientY }) {
    const { across, down } = VIEWS[this.axis];
    const { left, top } = this.canvas.getBoundingClientRect();
    const { x, y } = this.placement.inverse().transformPoint({ x: clientX - left, y: clientY - top });
    return Object.assign([], { [this.axis]: this.scene.cursor[this.axis], [across]: x, [down]: y });
  }

  press(event) {
    const { scene, viewer } = this;
    const index = this.indexAt(event);
    this.canvas.setPointerCapture(event.pointerId);
    if (event.button === 2) {
      this.drag = ({ movementX, movementY }) => {
        scene.width = clamp(scene.width + movementX / 150, -2, 2);
        scene.level = clamp(scene.level + movementY / 400, -1, 1);
      };
    } else if (event.button === 1 || event.altKey) {
      event.preventDefault();
      this.drag = (moved) => this.indexAt(moved).forEach((now, axis) => (scene.centre[axis] += index[axis] - now));
    } else if (event.shiftKey || viewer.tool === "look") {
      this.drag = (moved) => viewer.locate(this.indexAt(moved));
      this.drag(event);
    } else if (viewer.tool === "click") {
      viewer.onClick(index);
    } else {
      this.stroke = [index];
      this.drag = (moved) => this.stroke.push(this.indexAt(moved));
    }
    viewer.redraw();
  }

  move(event) {
    this.drag?.(event);
    this.hover(this.indexAt(event));
  }

  hover(index) {
    this.pointer = index;
    this.viewer.onHover(index);
    if (this.drag || this.viewer.isPainting) this.viewer.redraw();
  }

  release() {
    if (this.stroke) this.viewer.onStroke(this.axis, this.stroke);
    this.drag = this.stroke = null;
  }

  wheel(event) {
    event.preventDefault();
    const { scene, viewer } = this;
    const distance = event.deltaY * (event.deltaMode ? WHEEL_STEP : 1);
    if (event.ctrlKey || event.metaKey) {
      const before = this.indexAt(event);
      scene.zoom = clamp(scene.zoom - clamp(distance, -25, 25) / 100, -2, 3);
      this.indexAt(event).forEach((now, axis) => (scene.centre[axis] += before[axis] - now));
      viewer.redraw();
    } else if (!this.stroke && Math.abs((this.scrolled += distance)) >= WHEEL_STEP) {
      viewer.scroll(this.axis, -Math.sign(this.scrolled));
      this.scrolled = 0;
    }
  }

  draw() {
    const { axis, canvas, scene, viewer } = this;
    const { across, down } = VIEWS[axis];
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    if (!width) return;
    const dense = new DOMMatrix().scale(devicePixelRatio);
    const size = { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) };
    if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
    const context = canvas.getContext("2d");
    const { placement } = this;
    const slice = scene.cursor[axis];
    scene.draw(context, axis, slice, dense.multiply(placement), { ...viewer.options, line: 1.2 * devicePixelRatio });
    this.caption.textContent = this.title + (scene.grid.shape[axis] > 1 ? ` ${slice + 1} / ${scene.grid.shape[axis]}` : "");

    context.setTransform(dense);
    const pixel = (index) => placement.transformPoint({ x: index[across], y: index[down] });
    const circle = ({ x, y }, radius) => {
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
    };
    if (scene.planes.length > 1) {
      const { x, y } = pixel(scene.cursor);
      const tick = viewer.tool === "look" ? Math.min(width, height) : 16; // whole lines would hide the outline
      const arms = [`${x} 0V${Math.min(tick, y - 14)}`, `${x} ${height}V${Math.max(height - tick, y + 14)}`];
      arms.push(`0 ${y}H${Math.min(tick, x - 14)}`, `${width} ${y}H${Math.max(width - tick, x + 14)}`);
      Object.assign(context, { strokeStyle: "#8fc3ff70", lineWidth: 1 });
      context.stroke(new Path2D(`M${arms.join("M")}`));
    }
    Object.assign(context, { fillStyle: "#fff", strokeStyle: "#000", lineWidth: 1 });
    for (const click of [...scene.details.clicks, ...viewer.unsaved.flatMap((one) => (one.click ? [one.click] : []))]) {
      if (!viewer.options.outlines || Math.abs(click[axis] - slice) > 0.5) continue;
      circle(pixel(click), 3.5);
      context.fill();
      context.stroke();
    }

    const pixelsAMm = Math.abs(placement.a) / scene.grid.spacing[across];
    const colour = viewer.tool === "erase" ? "#000" : scene.structures.find(({ name }) => name === viewer.options.stressed).colour;
    const strokes = viewer.unsaved.filter((one) => one.axis === axis && one.stroke[0][axis] === slice).map((one) => one.stroke);
    Object.assign(context, { strokeStyle: colour, globalAlpha: 0.45, lineCap: "round", lineWidth: 2 * viewer.radiusMm * pixelsAMm });
    for (const stroke of [...strokes, ...(this.stroke ? [this.stroke] : [])]) {
      context.stroke(new Path2D(`M${stroke.map(pixel).map(({ x, y }) => `${x} ${y}`).join("L")}h0.01`));
    }
    Object.assign(context, { strokeStyle: "#fff", globalAlpha: 1, lineCap: "butt", lineWidth: 1 });
    if (this.pointer && viewer.isPainting) {
      circle(pixel(this.pointer), viewer.radiusMm * pixelsAMm);
      context.stroke();
    }
  }
}
