// The duplicates and the skipped files, a page at a time.

import { ApiError, call } from "./api.js";
import { card, facts } from "./cards.js";
import { byId, counted, element, notify, number } from "./dom.js";
import { recall, remember } from "./visits.js";

const PAGE = 100;
const POLL_MILLISECONDS = 500;
const RETRY_MILLISECONDS = 1500;

/** `lacking` counts the files that would complete the list's last group. Returns the last answer. */
async function showList(name, signal, { limits }, { describe, append, lacking = () => 0 }) {
  const section = byId(name);
  const [status, list, more] = ["[role=status]", ".list", ".more"].map((selector) =>
    section.querySelector(selector),
  );
  let offset = 0;
  let last;

  async function fetchPage(limit) {
    for (let failed = false; ; ) {
      try {
        const page = await call(name, { offset, limit }, { signal });
        if (failed) notify("error");
        failed = false;
        if (!page.running) return page;
        status.textContent = "Comparing all images. This can take minutes for millions.";
      } catch (error) {
        if (!(error instanceof ApiError) || error.status) throw error;
        if (!failed) notify("error", error.message);
        failed = true;
        status.textContent = "Waiting for the server.";
      }
      const pause = failed ? RETRY_MILLISECONDS : POLL_MILLISECONDS;
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  async function addPage(count) {
    let page = await fetchPage(Math.min(count, limits.results));
    if (offset && page.run !== last.run) {
      offset = 0; // pages of two snapshots do not line up
      page = await fetchPage(PAGE);
    }
    if (!offset) list.replaceChildren();
    for (const file of page.files) append(list, file);
    offset += page.files.length;
    last = page;
  }

  async function showUpTo(count) {
    more.disabled = true;
    section.ariaBusy = "true";
    try {
      do await addPage(count - offset);
      while (offset < Math.min(count, last.total));
      if (lacking(list)) await addPage(lacking(list));
      remember({ count: Math.max(offset, PAGE) });
      const part = offset < last.total ? ` Showing the first ${number(offset)}.` : "";
      status.textContent = describe(last) + part;
      more.hidden = offset >= last.total;
    } finally {
      more.disabled = false;
      if (!signal.aborted) section.ariaBusy = "false";
    }
  }

  list.replaceChildren();
  status.textContent = "";
  more.hidden = true;
  more.onclick = () =>
    showUpTo(offset + PAGE).catch((error) => signal.aborted || notify("error", error.message));
  await showUpTo(recall().count ?? PAGE);
  return last;
}

function copyCard(file) {
  const value = file.kind === "near" && !file.keep ? file.distance.toFixed(4) : "";
  const made = card(file, { badge: file.badge, value });
  const why = file.copy_of ? `${file.reason}: ${file.copy_of.split("/").pop()}` : file.reason;
  const reason = element("span", { className: "facts reason", title: file.copy_of ?? "" }, why);
  made.lastChild.append(element("span", { className: "facts" }, facts(file)), reason);
  made.classList.toggle("keep", file.badge === "keep");
  // The verdicts may be hours old, but the server looks at the file for each picture.
  made.querySelector("img").addEventListener("error", () => {
    if (["missing", "changed"].includes(file.badge)) return;
    made.classList.remove("keep");
    made.querySelector(".badge").textContent = "missing or changed";
    if (file.keep) reason.textContent = "Its copies may be all that is left; run `cbir update`.";
  });
  return made;
}

export const showDuplicates = (_, signal, info) =>
  showList("duplicates", signal, info, {
    describe: ({ total, groups }) =>
      total
        ? `${counted(total, "file")} in ${counted(groups, "group")}. Nothing is deleted here.`
        : "No copies were found.",
    append(list, file) {
      if (list.lastChild?.dataset.group !== String(file.group)) {
        const heading = `Group ${number(file.group)} · ${counted(file.group_size, "file")}`;
        list.append(element("div", { className: "group" }, element("h2", {}, heading)));
        Object.assign(list.lastChild.dataset, { group: file.group, size: file.group_size });
      }
      list.lastChild.append(copyCard(file));
    },
    lacking: ({ lastChild: group }) =>
      group ? group.dataset.size - group.querySelectorAll(".card").length : 0,
  });

function leftOut(ignored) {
  const counts = Object.entries(ignored).map(([kind, count]) => `${number(count)} ${kind}`);
  return counts.length ? ` Left out by type or by rule: ${counts.join(", ")}.` : "";
}

export const showSkipped = (_, signal, info) =>
  showList("skipped", signal, info, {
    describe: ({ total, ignored }) =>
      (total
        ? `${counted(total, "file")} could not be read, or used as images.`
        : "Every file of a supported type was indexed.") + leftOut(ignored),
    append(list, file) {
      const folder = element("span", { className: "muted" }, `${file.folder}/`);
      const cells = [element("td", {}, folder, file.name), element("td", {}, file.reason)];
      list.append(element("tr", {}, ...cells));
    },
  });
