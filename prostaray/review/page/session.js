// Opens cases and sends changes, one after the other, so that each change builds on the one before.

import { getGreys, getJson, post } from "./api.js";
import { Scene } from "./scene.js";

export class Session {
  scene = null;
  wanted = null; // the key of the case that is open, or on its way
  queue = Promise.resolve();
  unanswered = 0;
  unwritten = 0;
  scans = new Map();

  // `listeners` are onOpen, onProblem, onChange, onMessage, onWritten and onSaving.
  constructor(listeners) {
    Object.assign(this, listeners);
  }

  scanOf(key) {
    if (!this.scans.has(key)) {
      this.scans.set(key, getGreys(`/cases/${key}/scan`));
      this.scans.get(key).catch(() => this.scans.delete(key));
    }
    for (const old of [...this.scans.keys()].slice(0, -2)) this.scans.delete(old);
    return this.scans.get(key);
  }

  async open(key) {
    this.wanted = key;
    this.scene = null;
    await this.queue;
    if (this.wanted !== key) return;
    try {
      const [details, greys] = await Promise.all([getJson(`/cases/${key}`), this.scanOf(key)]);
      if (this.wanted === key) this.onOpen((this.scene = new Scene(details, greys)));
    } catch (error) {
      if (this.wanted === key) this.onProblem(error.message);
    }
  }

  // Resolves to whether the change was made. After a refusal, those that were drawn on the same view are dropped too.
  change(action, values = {}) {
    const { scene } = this;
    if (!scene) return Promise.resolve(false);
    const { refusals } = scene;
    this.unanswered++;
    this.onSaving("busy");
    this.queue = this.queue.then(async () => {
      const path = `/cases/${scene.details.key}`;
      try {
        if (scene.refusals !== refusals) return false;
        scene.update(await post(`${path}/changes`, { action, version: scene.details.version, ...values }));
        for (const note of scene.details.notes) this.onMessage(note);
        this.hasFailed = false;
        this.writeFiles(scene.details.key);
        return true;
      } catch (error) {
        scene.refusals = (refusals ?? 0) + 1;
        this.hasFailed = true;
        this.onMessage(error.message);
        if (error.status === 409) await getJson(path).then((details) => scene.update(details), () => {});
        return false;
      } finally {
        this.unanswered--;
        this.onChange(scene);
        this.showSaving();
      }
    });
    return this.queue;
  }

  // Shows what another tab or program did while this one was in the background.
  refresh() {
    const { scene } = this;
    if (!scene) return;
    this.queue = this.queue.then(async () => {
      const details = await getJson(`/cases/${scene.details.key}`).catch(() => scene.details);
      if (details.version === scene.details.version) return;
      scene.update(details);
      scene.refusals = (scene.refusals ?? 0) + 1;
      this.onChange(scene);
      this.onMessage("This case was changed in another tab or program. Here it is as it is now.");
      this.writeFiles(details.key);
    });
  }

  async writeFiles(key) {
    this.unwritten++;
    const problems = await post(`/cases/${key}/files`).catch((error) => [error.message]);
    if (problems.length) this.onMessage(`Your change is kept, but not every file shows it yet. ${problems.join(" ")}`);
    this.unwritten--;
    this.onWritten(key);
    this.showSaving();
  }

  showSaving() {
    this.onSaving(this.hasFailed ? "failed" : this.unanswered + this.unwritten ? "busy" : "saved");
  }
}
