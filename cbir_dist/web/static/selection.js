// The images that are selected in one list. A group can be selected whole without being loaded.

import { notify } from "./dom.js";

const keyOf = (row) => JSON.stringify(row);

export class Selection {
  /** The size of each group that is selected whole, by its name. */
  #groups;
  /** Rows, [group, path], that are selected outside those groups or left out of them. By key. */
  #exceptions;
  #item;

  /** It is kept under `name` until the tab closes. */
  constructor(name) {
    this.#item = `cbir-selection ${location.pathname} ${name}`;
    let kept;
    try {
      kept = JSON.parse(sessionStorage.getItem(this.#item));
    } catch {} // the browser blocks storage
    this.use(kept ?? {});
  }

  /** Take a selection in the form in which the server carries one over. */
  use({ run, groups = [], add = [], remove = [] }) {
    this.run = run;
    this.#groups = new Map(groups);
    const within = ([group]) => this.#groups.has(group);
    const rows = [...add.filter((row) => !within(row)), ...remove.filter(within)];
    this.#exceptions = new Map(rows.map((row) => [keyOf(row), row]));
  }

  /** As the server takes it. */
  get request() {
    const rows = [...this.#exceptions.values()];
    const add = rows.filter(([group]) => !this.#groups.has(group));
    const remove = rows.filter(([group]) => this.#groups.has(group));
    return { run: this.run, groups: [...this.#groups.keys()], add, remove };
  }

  get count() {
    const { add, remove } = this.request;
    return [...this.#groups.values()].reduce((sum, size) => sum + size, add.length - remove.length);
  }

  has(row) {
    return this.#groups.has(row[0]) !== this.#exceptions.has(keyOf(row));
  }

  hasGroup(name) {
    return this.#groups.has(name);
  }

  set(row, isSelected) {
    if (isSelected === this.#groups.has(row[0])) this.#exceptions.delete(keyOf(row));
    else this.#exceptions.set(keyOf(row), row);
  }

  toggleGroup(name, size) {
    for (const [key, [group]] of this.#exceptions) if (group === name) this.#exceptions.delete(key);
    if (!this.#groups.delete(name)) this.#groups.set(name, size);
  }

  save() {
    const kept = { ...this.request, groups: [...this.#groups] };
    try {
      sessionStorage.setItem(this.#item, JSON.stringify(kept));
    } catch {
      if (this.count) notify("note", "The browser cannot keep this selection; download it now.");
    }
  }
}
