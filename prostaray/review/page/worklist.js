// The list of cases, with its filter, its order and the progress.

import { address } from "./api.js";
import { element } from "./pane.js";

const DONE = ["accepted", "corrected", "rejected"];
const names = new Intl.Collator(undefined, { numeric: true });
const byId = (id) => document.getElementById(id);

export const millilitres = (value) => (value === null || value === undefined ? "" : `${value.toFixed(1)} ml`);

export function figures(entry, most) {
  const known = Object.entries(entry.figures).filter(([, value]) => value !== null);
  return known.slice(0, most).map(([label, value]) => `${label} ${value.toFixed(label.endsWith("ml") ? 1 : label === "DSC" ? 3 : 2)}`);
}

export function showState(badge, state) {
  Object.assign(badge, { textContent: state, className: `state ${[...DONE, "failed", "missing"].includes(state) ? state : ""}` });
}

export class Worklist {
  constructor({ cases, editable }, onOpen) {
    Object.assign(this, { editable, current: null, entries: new Map(), rows: new Map() });
    for (const entry of cases) {
      const parts = [["img", { alt: "", loading: "lazy" }], ["b"], ["span"], ["small"], ["small", { className: "flag" }]];
      this.rows.set(entry.key, element("li", { onclick: () => onOpen(entry.key) }, ...parts.map((part) => element(...part))));
      this.fill(entry);
    }
    const states = new Set(editable ? ["pending", ...DONE] : []);
    for (const { state } of cases) states.add(state);
    this.filters = new Map([["All cases", () => true], ["Flagged", (entry) => entry.flags.length > 0]]);
    for (const state of states) this.filters.set(state[0].toUpperCase() + state.slice(1), (entry) => entry.state === state);
    const number = (value, sign) => (a, b) => (value(a) === null) - (value(b) === null) || sign * (value(a) - value(b));
    this.orders = new Map([
      ["By priority", () => 0],
      ["By name", (a, b) => names.compare(a.name, b.name)],
      ["Largest first", number((entry) => entry.volumes_ml.gland, -1)],
      ["Smallest first", number((entry) => entry.volumes_ml.gland, 1)],
    ]);
    for (const label of Object.keys(cases[0].figures).filter((own) => cases.some((entry) => entry.figures[own] !== null))) {
      const sign = /DSC|Agreement/.test(label) ? 1 : -1; // the worst first
      this.orders.set(`By ${label.replace(/^[A-Z][a-z]/, (start) => start.toLowerCase())}`, number((entry) => entry.figures[label], sign));
    }
    for (const [id, choices] of [["show", this.filters], ["sort", this.orders]]) {
      byId(id).append(...[...choices.keys()].map((label) => new Option(label)));
      byId(id).onchange = ({ target }) => (this.arrange(), target.blur()); // gives the keys back to the viewer
    }
    byId("search").oninput = () => this.arrange();
    this.arrange();
    this.showProgress();
  }

  // A row keeps its place until the filter or the order is changed, so that "previous" finds it again.
  update({ key, name, state, flags, volumes_ml, figures, note, version }) {
    this.fill({ key, name, state, flags, volumes_ml, figures, note, version });
    this.showProgress();
  }

  showThumbnail(key) {
    this.rows.get(key).firstChild.src = address(`/cases/${key}/thumbnail`, { version: this.entries.get(key).version });
  }

  select(key) {
    this.rows.get(this.current)?.removeAttribute("aria-current");
    this.rows.get((this.current = key)).setAttribute("aria-current", true);
    this.rows.get(key).scrollIntoView({ block: "nearest" });
  }

  neighbour(steps) {
    return this.keys[this.keys.indexOf(this.current) + steps];
  }

  nextPending() {
    const place = this.keys.indexOf(this.current);
    const after = [...this.keys.slice(place + 1), ...this.keys.slice(0, Math.max(place, 0))];
    return after.find((key) => this.entries.get(key).state === "pending");
  }

  fill(entry) {
    const isNew = !this.entries.has(entry.key);
    this.entries.set(entry.key, entry);
    const [, name, badge, facts, flags] = this.rows.get(entry.key).children;
    name.textContent = name.title = entry.name;
    showState(badge, entry.state === "pending" || !this.editable ? "" : entry.state);
    facts.textContent = [millilitres(entry.volumes_ml.gland), ...figures(entry, 1)].filter(Boolean).join(" · ");
    flags.textContent = flags.title = entry.note || (entry.flags.length ? `⚑ ${entry.flags.join("; ")}` : "");
    if (isNew) this.showThumbnail(entry.key);
  }

  arrange() {
    const text = byId("search").value.trim().toLowerCase();
    const has = (entry) => [entry.name, entry.note, ...entry.flags].some((own) => own.toLowerCase().includes(text));
    const shown = [...this.entries.values()].filter(this.filters.get(byId("show").value)).filter(has);
    this.keys = shown.sort(this.orders.get(byId("sort").value)).map(({ key }) => key);
    byId("worklist").replaceChildren(...this.keys.map((key) => this.rows.get(key)));
  }

  showProgress() {
    const entries = [...this.entries.values()];
    const count = (state) => entries.filter((entry) => entry.state === state).length;
    const done = DONE.reduce((sum, state) => sum + count(state), 0);
    const flagged = entries.filter((entry) => entry.flags.length && !DONE.includes(entry.state)).length;
    const total = this.editable ? `${done} of ${entries.length} reviewed` : `${entries.length} predictions`;
    byId("progress").textContent = total + (flagged ? ` · ${flagged} flagged` : "");
    for (const part of byId("bar").children) part.style.width = `${(100 * count(part.className)) / entries.length}%`;
  }
}
