// Joins the worklist, the viewer and the session to the page's buttons and keys.

import { getJson } from "./api.js";
import { element } from "./pane.js";
import { Session } from "./session.js";
import { Viewer } from "./viewer.js";
import { Block, toPatient } from "./volumes.js";
import { Worklist, figures, millilitres, showState } from "./worklist.js";

const HINTS = {
  look: "Scroll through the slices. Where the outline is wrong, press C and click on the true one.",
  click: "Click on the gland's true outline, in any plane: the surface follows. Shift-click moves the crosshair.",
  brush: "Drag to add to the chosen structure, in this slice. [ and ] change the size.",
  erase: "Drag to take from the chosen structure, in this slice. [ and ] change the size.",
  viewing: "A run's predictions are solid, and their references dashed. To correct masks, review a folder from `segment`.",
};
const SAVING = { busy: "Saving…", saved: "Saved", failed: "Not saved" };
const byId = (id) => document.getElementById(id);
let worklist;

const viewer = new Viewer(byId("stage"), {
  onClick(click) {
    const { grid } = viewer.scene;
    if (click.some((index, axis) => index < -0.5 || index > grid.shape[axis] - 0.5)) return;
    viewer.locate(click);
    edit("click", { click }, { points_mm: [toPatient(grid, click)] });
  },
  onStroke(axis, stroke) {
    const { grid } = viewer.scene;
    const values = { structure: viewer.options.stressed, normal: grid.axes[axis], radius_mm: viewer.radiusMm };
    edit(viewer.tool, { axis, stroke }, { ...values, points_mm: stroke.map((index) => toPatient(grid, index)) });
  },
  onHover(index) {
    const { grid } = viewer.scene;
    const point = index && toPatient(grid, index).map((value) => value.toFixed(1));
    byId("position").textContent = point ? `${grid.placed ? "LPS " : ""}${point.slice(0, grid.placed ? 3 : 2).join(", ")} mm` : "";
  },
  onDraw() {
    for (const name of ["level", "width", "zoom"]) byId(name).value = viewer.scene[name];
    byId("glance").ariaPressed = viewer.isGlancing;
  },
});

const session = new Session({
  onOpen(scene) {
    byId("stage").ariaBusy = false;
    byId("problem").hidden = true;
    viewer.show(scene);
    showCase(scene);
    showUncertainty();
    const next = worklist.neighbour(1);
    if (next) setTimeout(() => session.scene === scene && session.scanOf(next), 150);
  },
  onProblem(message) {
    byId("stage").ariaBusy = false;
    Object.assign(byId("problem"), { hidden: false, textContent: message });
    byId("structures").replaceChildren();
    byId("flags").textContent = "";
  },
  onChange: showCase,
  onMessage: toast,
  onWritten: (key) => worklist.showThumbnail(key),
  onSaving: (state) => Object.assign(byId("saved"), { textContent: SAVING[state], className: `editing ${state}` }),
});

function toast(message) {
  Object.assign(byId("toast"), { hidden: false, textContent: message });
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => (byId("toast").hidden = true), 4000 + 40 * message.length);
}

function open(key) {
  if (!key) return;
  worklist.select(key);
  history.replaceState(null, "", `#${key}`);
  byId("stage").ariaBusy = true;
  showHeading(worklist.entries.get(key));
  for (const id of ["accept", "reject", "undo", "redo", "restore"]) byId(id).disabled = true;
  session.open(key);
}

function showHeading(entry) {
  byId("name").textContent = byId("name").title = entry.name;
  showState(byId("state"), entry.state);
  byId("facts").textContent = byId("facts").title = [...figures(entry), entry.series].filter(Boolean).join(" · ");
  const notes = [entry.state === "rejected" ? `Rejected: ${entry.note}` : entry.note];
  notes.push(entry.flags.length && `⚑ ${entry.flags.join("; ")}`, entry.trained_on && "The model was trained on this scan.");
  byId("flags").textContent = notes.filter(Boolean).join(" · ");
  byId("reopen").hidden = !["accepted", "rejected"].includes(entry.state);
}

function showCase(scene) {
  const { details } = scene;
  worklist.update(details);
  if (scene !== session.scene) return;
  showHeading(details);
  byId("accept").disabled = byId("reject").disabled = false;
  for (const id of ["undo", "redo", "restore"]) byId(id).disabled = !details[`can_${id}`];
  const buttons = scene.structures.map(({ name, colour }, index) => {
    const dot = element("i");
    dot.style.background = colour;
    const isUnwritten = details.unwritten?.includes(name);
    const title = `Key ${index + 1}${isUnwritten ? ". In no output file: `prostaray export` writes it" : ""}`;
    const properties = { title, ariaPressed: name === viewer.options.stressed, onclick: () => choose(name) };
    return element("button", properties, dot, name, element("small", {}, millilitres(details.volumes_ml[name])));
  });
  byId("structures").replaceChildren(...buttons, worklist.editable ? "" : element("span", { className: "reference" }, "reference"));
  viewer.redraw();
}

function choose(structure) {
  viewer.options.stressed = structure;
  if (viewer.tool === "click" && structure !== "gland") useTool("brush");
  if (session.scene) showCase(session.scene);
}

function useTool(tool) {
  viewer.tool = tool;
  if (tool === "click") choose("gland");
  if (tool !== "look") viewer.glance(false);
  if (tool !== "look" && !viewer.options.outlines) byId("outlines").click();
  for (const button of document.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
  byId("size").hidden = !viewer.isPainting;
  byId("hint").textContent = HINTS[worklist.editable ? tool : "viewing"];
  viewer.redraw();
}

async function edit(action, preview, values) {
  const { scene, unsaved } = viewer;
  unsaved.push(preview);
  const isMade = await session.change(action, values);
  unsaved.splice(unsaved.indexOf(preview), 1);
  viewer.redraw();
  if (isMade && action === "click" && !scene.structures[0].mask.values.length) {
    toast("There is no outline yet. Click on three points all around the gland to start one.");
  }
}

async function decide(action, values) {
  const key = worklist.current;
  if (!(await session.change(action, values)) || worklist.current !== key) return;
  const next = worklist.nextPending();
  if (next) open(next);
  else toast("No case in this list is pending. To learn from them, give this folder to `prostaray train`, with --from.");
}

async function showUncertainty() {
  const { scene } = session;
  if (!scene || !viewer.options.uncertainty || scene.uncertainty) return;
  const packed = await getJson(`/cases/${scene.details.key}/uncertainty`).catch(() => null);
  if (packed) scene.uncertainty = Block.unpacked(packed, false);
  else toast("The model's uncertainty was not kept for this case.");
  viewer.redraw();
}

function nudge(id, steps) {
  byId(id).stepUp(steps);
  byId(id).oninput({ target: byId(id) });
}

function withScene(action) {
  return (event) => viewer.scene && (action(viewer.scene, event), viewer.redraw());
}

function connectControls() {
  for (const button of document.querySelectorAll("[data-tool]")) button.onclick = () => useTool(button.dataset.tool);
  for (const id of ["undo", "redo", "restore", "reopen"]) byId(id).onclick = () => session.change(id);
  for (const id of ["level", "width", "zoom"]) byId(id).oninput = withScene((scene, { target }) => (scene[id] = target.valueAsNumber));
  for (const id of ["outlines", "uncertainty"]) {
    byId(id).onclick = () => {
      byId(id).ariaPressed = viewer.options[id] = !viewer.options[id];
      showUncertainty();
      viewer.redraw();
    };
  }
  byId("radius").oninput = ({ target }) => {
    viewer.radiusMm = target.valueAsNumber;
    target.nextSibling.textContent = `${2 * viewer.radiusMm} mm`;
    viewer.redraw();
  };
  nudge("radius", 0);
  byId("glance").onclick = () => viewer.glance(!viewer.isGlancing);
  byId("fit").onclick = withScene((scene) => scene.reset());
  byId("previous").onclick = () => open(worklist.neighbour(-1));
  byId("next").onclick = () => open(worklist.neighbour(1));
  byId("accept").onclick = () => decide("accept");
  byId("reject").onclick = () => ((byId("reason").value = ""), byId("rejecting").showModal());
  byId("cancel").onclick = () => byId("rejecting").close();
  byId("rejecting").onsubmit = () => void decide("reject", { note: byId("reason").value });
  byId("help").onclick = () => byId("keys").showModal();
  // After the mouse has used a control, the keys belong to the viewer again.
  document.onpointerup = ({ target }) => target.closest?.("main button, main input") && setTimeout(() => target.closest("button, input")?.blur());
  window.onfocus = () => worklist.editable && session.refresh();
  window.onbeforeunload = (event) => void (session.unanswered && event.preventDefault());
}

function connectKeys() {
  const press = (id) => () => byId(id).offsetParent && byId(id).click();
  const scroll = (steps) => withScene((scene) => viewer.scroll((viewer.panes.find((pane) => pane.pointer) ?? viewer.panes[0]).axis, steps));
  const keys = {
    a: press("accept"), enter: press("accept"), r: press("reject"), o: press("reopen"), "?": press("help"),
    arrowright: press("next"), n: press("next"), arrowleft: press("previous"), p: press("previous"),
    h: press("outlines"), u: press("uncertainty"), g: press("glance"), 0: press("fit"),
    "+": () => nudge("zoom", 25), "=": () => nudge("zoom", 25), "-": () => nudge("zoom", -25),
    "]": () => nudge("radius", 1), "[": () => nudge("radius", -1),
    arrowup: scroll(1), arrowdown: scroll(-1), x: withScene((scene) => viewer.enlarge(scene.planes[1] ?? scene.planes[0])),
  };
  for (const [key, tool] of Object.entries({ v: "look", escape: "look", c: "click", b: "brush", e: "erase" })) {
    keys[key] = () => worklist.editable && useTool(tool);
  }
  for (let number = 1; number <= 9; number++) keys[number] = () => byId("structures").children[number - 1]?.click();
  document.onkeydown = (event) => {
    const { target } = event;
    const key = event.key.toLowerCase();
    if (target === byId("search") && ["enter", "escape"].includes(key)) {
      if (key === "enter") open(worklist.keys[0]);
      return target.blur();
    }
    if (document.querySelector("dialog[open]") || target.matches("input, select") || (target.matches("button") && key === "enter")) return;
    const isCommand = (event.ctrlKey || event.metaKey) && !event.altKey; // both together are AltGr
    const history = { z: event.shiftKey ? "redo" : "undo", y: "redo" }[key];
    const action = isCommand ? history && worklist.editable && (() => session.change(history)) : keys[key];
    // A key that is held down must not accept cases unseen.
    if (!action || (event.repeat && ["a", "enter", "r"].includes(key))) return;
    event.preventDefault();
    action();
  };
}

try {
  worklist = new Worklist(await getJson("/cases"), open);
  document.body.classList.toggle("viewing", !worklist.editable);
  connectControls();
  connectKeys();
  useTool("look");
  const kept = location.hash.slice(1);
  open(worklist.entries.has(kept) ? kept : (worklist.nextPending() ?? worklist.keys[0]));
} catch (error) {
  session.onProblem(error.message);
}
