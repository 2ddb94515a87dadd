// The duplicates and the skipped files, a page at a time.

import { call } from "./api.js";
import { card, facts } from "./cards.js";
import { byId, counted, element, notify, number } from "./dom.js";

const PAGE = 100;
const POLL_MILLISECONDS = 500;

/** Returns the snapshot that answered. */
async function showList(name, signal, { describe, append }) {
  const section = byId(name);
  const [status, list, more] = ["[role=status]", ".list", ".more"].map((selector) =>
    section.querySelector(selector),
  );
  let offset = 0;
  let snapshot;

  async function fetchPage() {
    for (;;) {
      const page = await call(name, { offset, limit: PAGE }, { signal });
      if (!page.running) return page;
      status.textContent = "Comparing all images. This can take minutes for millions.";
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    }
  }

  async function load() {
    more.disabled = true;
    section.ariaBusy = "true";
    try {
      let page = await fetchPage();
      if (offset && page.snapshot !== snapshot) {
        offset = 0; // pages of two snapshots do not line up
        page = await fetchPage();
      }
      if (!offset) list.replaceChildren();
      for (const file of page.files) append(list, file);
      offset += page.files.length;
      snapshot = page.snapshot;
      const part = offset < page.total ? ` Showing the first ${number(offset)}.` : "";
      status.textContent = describe(page) + part;
      more.hidden = offset >= page.total;
    } finally {
      more.disabled = false;
      if (!signal.aborted) section.ariaBusy = "false";
    }
  }

  list.replaceChildren();
  status.textContent = "";
  more.hidden = true;
  more.onclick = () => load().catch((error) => signal.aborted || notify("error", error.message));
  await load();
  return snapshot;
}

export const showDuplicates = (_, signal) =>
  showList("duplicates", signal, {
    describe: ({ total, groups }) =>
      total
        ? `${counted(total, "file")} in ${counted(groups, "group")}. Nothing is deleted here.`
        : "No copies were found.",
    append(list, file) {
      if (list.lastChild?.dataset.group !== String(file.group)) {
        const heading = `Group ${number(file.group)} · ${counted(file.group_size, "file")}`;
        list.append(element("div", { className: "group" }, element("h2", {}, heading)));
        list.lastChild.dataset.group = file.group;
      }
      const badge = file.keep ? "keep" : `${file.kind} copy`;
      const value = file.kind === "near" && !file.keep ? file.distance.toFixed(4) : "";
      const made = card(file, { badge, value, detail: file.folder });
      const why = file.copy_of ? `${file.reason}: ${file.copy_of.split("/").pop()}` : file.reason;
      made.lastChild.append(
        element("span", { className: "facts" }, facts(file)),
        element("span", { className: "facts name reason", title: why }, why),
      );
      made.classList.toggle("keep", file.keep);
      list.lastChild.append(made);
    },
  });

export const showSkipped = (_, signal) =>
  showList("skipped", signal, {
    describe: ({ total }) =>
      total ? `${counted(total, "file")} could not be read, or used as images.` : "No file was skipped.",
    append(list, file) {
      const folder = element("span", { className: "muted" }, `${file.folder}/`);
      const cells = [element("td", {}, folder, file.name), element("td", {}, file.reason)];
      list.append(element("tr", {}, ...cells));
    },
  });
