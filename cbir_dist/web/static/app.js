// Routing by the address's #fragment, polling for new snapshots, and picked or dropped files.

import { call, useToken } from "./api.js";
import { byId, counted, notify, number } from "./dom.js";
import { showDuplicates, showSkipped } from "./lists.js";
import { searchFile, showSearch } from "./search.js";

const VIEWS = new Map([
  ["search", showSearch],
  ["duplicates", showDuplicates],
  ["skipped", showSkipped],
]);
const POLL_MILLISECONDS = 3000;

let info;
let shownSnapshot;
let underWay = new AbortController();

function reveal(view) {
  for (const section of document.querySelector("main").children) {
    section.hidden = section.id !== view;
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.view === view ? "page" : null;
  }
}

function offerNewer() {
  byId("newer").hidden = !(shownSnapshot && shownSnapshot !== info.snapshot);
}

async function readInfo() {
  info = await call("info");
  const parts = [counted(info.total, "image"), info.descriptor, `snapshot ${info.snapshot}`];
  Object.assign(byId("summary"), { textContent: parts.join(" · "), title: info.location });
  byId("skipped-count").textContent = info.skipped ? number(info.skipped) : "";
  notify("warning", info.warning && `Cannot look for updates. ${info.warning}`);
  offerNewer();
}

async function route() {
  underWay.abort(); // a slow answer must not replace a later one
  underWay = new AbortController();
  const { signal } = underWay;
  notify("error");
  shownSnapshot = undefined;
  offerNewer();
  try {
    if (location.hash.startsWith("#token=")) {
      useToken(location.hash.slice("#token=".length));
      history.replaceState(null, "", "#search");
      info = undefined; // the server may have been started again, on another index
    }
    if (!info) await readInfo();
    signal.throwIfAborted();
    const [name, parameters] = location.hash.slice(1).split("?");
    const view = VIEWS.has(name) ? name : "search";
    reveal(view);
    shownSnapshot = await VIEWS.get(view)(new URLSearchParams(parameters), signal, info);
    // Coming back from another view finds the search as it was left.
    if (view === "search") document.querySelector("nav a").href = location.hash || "#search";
    if (shownSnapshot !== info.snapshot) await readInfo();
  } catch (error) {
    if (signal.aborted) return;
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
  if (info && !document.hidden) readInfo().catch((error) => notify("warning", error.message));
}, POLL_MILLISECONDS);

function take(transfer) {
  const [file] = transfer.files;
  if (file) searchFile(file);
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
