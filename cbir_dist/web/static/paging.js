// A list that the server gives a page at a time, and may first have to compute.

import { ApiError, call } from "./api.js";
import { byId, notify, number } from "./dom.js";
import { recall, remember } from "./visits.js";

const PAGE = 100;
const POLL_MILLISECONDS = 500;
const RETRY_MILLISECONDS = 1500;
const TASKS = {
  duplicates: "Comparing all images",
  clusters: "Clustering the images",
  audit: "Auditing the images",
};

/** Like `call`, but asks again while the server computes or is down, and gives `say` the reason. */
export async function patiently(name, parameters, options, say) {
  for (let failed = false; ; ) {
    try {
      const answer = await call(name, parameters, options);
      if (failed) notify("error");
      failed = false;
      if (!answer.running) return answer;
      const first = name.startsWith(answer.task) ? "" : " first, for another view";
      say(`${TASKS[answer.task]}${first}. This can take minutes for millions.`);
    } catch (error) {
      if (!(error instanceof ApiError) || error.status) throw error;
      if (!failed) notify("error", error.message);
      failed = true;
      say("Waiting for the server.");
    }
    const pause = failed ? RETRY_MILLISECONDS : POLL_MILLISECONDS;
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/** The cards that would complete the list's last group, if that states its size. */
const lacking = ({ lastChild: group }) =>
  group?.dataset.size ? group.dataset.size - group.querySelectorAll(".card").length : 0;

/**
 * Fills the section `name`, and returns the last answer. `view.start` is awaited before a first
 * page is shown, `view.append` adds one file, and `view.describe` gives the status line.
 */
export async function showList(name, parameters, signal, { limits }, view) {
  const { describe, append, start = () => {} } = view;
  const section = byId(name);
  const [status, list, more] = [".title [role=status]", ".list", ".more"].map((selector) =>
    section.querySelector(selector),
  );
  const say = (text) => (status.textContent = text);
  const fetchPage = (limit) => patiently(name, { ...parameters, offset, limit }, { signal }, say);
  let offset = 0;
  let last;

  async function addPage(count) {
    let page = await fetchPage(Math.min(count, limits.results));
    if (offset && page.run !== last.run) {
      offset = 0; // pages of two snapshots do not line up
      page = await fetchPage(PAGE);
    }
    if (!offset) {
      await start(page);
      signal.throwIfAborted();
      list.replaceChildren();
    }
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
      say(describe(last, offset < last.total ? offset : undefined));
      more.hidden = offset >= last.total;
    } finally {
      more.disabled = false;
      if (!signal.aborted) section.ariaBusy = "false";
    }
  }

  list.replaceChildren();
  say("");
  more.hidden = true;
  more.onclick = async () => {
    const before = offset;
    try {
      await showUpTo(offset + PAGE);
      list.querySelectorAll(".card > a")[before]?.focus({ preventScroll: true });
    } catch (error) {
      if (!signal.aborted) notify("error", error.message);
    }
  };
  try {
    await showUpTo(recall().count ?? PAGE);
  } catch (error) {
    if (signal.aborted || ![400, 503].includes(error.status)) throw error;
    say(error.message); // in place of the list: it may name a command to copy
    return call("info", {}, { signal });
  }
  return last;
}

/** For a status line, if a list is not yet whole. */
export const firstOnly = (count) => (count ? ` Showing the first ${number(count)}.` : "");
