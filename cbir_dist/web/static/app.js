// Routing by the address's #fragment, polling for new snapshots, and picked or dropped files.

import { call, useToken } from "./api.js";
import { showAudit, showClusters } from "./curation.js";
import { byId, counted, notify, notifyOnce, number } from "./dom.js";
import { showDuplicates, showSkipped } from "./lists.js";
import { searchFile, showSearch } from "./search.js";
import { arrive, leave } from "./visits.js";

const VIEWS = new Map([
  ["search", showSearch],
  ["duplicates", showDuplicates],
  ["clusters", showClusters],
  ["audit", showAudit],
  ["skipped", showSkipped],
]);
const POLL_MILLISECONDS = 3000;

let info;
/** The run that made the snapshot on screen. A rebuilt index may repeat a snapshot's number. */
let shownRun;
let underWay = new AbortController();

function reveal(view) {
  for (const section of document.querySelector("main").children) {
    section.hidden = section.id !== view;
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.view === view ? "page" : null;
  }
}

/** The header goes on describing the snapshot on screen, and a notice offers the newer one. */
function showInfo() {
  const isBehind = shownRun && shownRun !== info.run;
  notifyOnce("newer", isBehind ? "The index has changed." : "", isBehind ? info.run : "");
  if (isBehind) return;
  const parts = [counted(info.total, "image"), info.descriptor, `snapshot ${info.snapshot}`];
  Object.assign(byId("summary"), { textContent: parts.join(" · "), title: info.location });
  const skipped = info.skipped + info.failed;
  byId("skipped-count").textContent = skipped ? number(skipped) : "";
}

async function readInfo() {
  info = await call("info");
  notifyOnce("warning", info.warning && `Cannot look for updates. ${info.warning}`);
  showInfo();
}

async function route() {
  underWay.abort(); // a slow answer must not replace a later one
  underWay = new AbortController();
  const { signal } = underWay;
  notify("error");
  notify("note");
  leave();
  try {
    if (location.hash.startsWith("#token=")) {
      useToken(location.hash.slice("#token=".length));
      history.replaceState(null, "", "#search");
      info = shownRun = undefined; // the server may have been started again, on another index
    }
    if (!info) await readInfo();
    signal.throwIfAborted();
    const [name, parameters] = location.hash.slice(1).split("?");
    const view = VIEWS.has(name) ? name : "search";
    reveal(view);
    shownRun = (await VIEWS.get(view)(new URLSearchParams(parameters), signal, info)).run;
    arrive();
    // Coming back from another view finds this one as it was left.
    document.querySelector(`nav [data-view=${view}]`).href = location.hash || "#search";
    if (shownRun === info.run) showInfo();
    else await readInfo();
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 410) {
      shownRun = undefined; // a sample of the latest snapshot has replaced the results
      showInfo();
    }
    if (error.status !== 401) return notify("error", error.message);
    reveal("login");
    byId("token").focus();
  }
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  useToken(byId("token").value.trim());
  readInfo().then(route, (error) => notify("error", error.message));
};
byId("reload").onclick = route;
addEventListener("hashchange", route);
setInterval(() => {
  if (info && !document.hidden) readInfo().catch((error) => notifyOnce("warning", error.message));
}, POLL_MILLISECONDS);

function take(transfer) {
  const [file] = transfer.files;
  if (file) searchFile(file, info?.limits.upload_bytes);
  else notify("error", "That is not a file. Copy or drag the image itself, not its address.");
}

byId("pick").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  if (target.files.length) take(target);
  target.value = ""; // so that the same file can be chosen again
};
document.addEventListener("paste", (event) => {
  if (!(event.target instanceof HTMLInputElement)) take(event.clipboardData);
});
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  byId("drop").hidden = !event.dataTransfer.types.includes("Files");
});
byId("drop").ondragleave = () => (byId("drop").hidden = true);
document.addEventListener("drop", (event) => {
  event.preventDefault();
  byId("drop").hidden = true;
  take(event.dataTransfer);
});

route();
