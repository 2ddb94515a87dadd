// The search view. The address holds the query and its marks, so Back and bookmarks work.

import { ApiError, call } from "./api.js";
import { action, card, facts, fullName, picture } from "./cards.js";
import { byId, byteSize, counted, element, notify } from "./dom.js";

const PAGE = 60;
const UPLOADS_KEPT = 20;
const KINDS = { like: ["✓", "Good", "g"], unlike: ["✕", "Bad", "b"] };
const IMAGE_NAMES = ["image", "upload"];

/** The server keeps no upload, so a refined search sends the file again from here. */
const uploads = new Map();
/** The marked images by id, each as {kind, image}. */
let marks = new Map();
/** The parameters of the results on screen. Their ids are those of the snapshot that answered. */
let shown = new URLSearchParams();
let mostMarks = 0;

export function searchFile(file) {
  const key = String(Math.random()).slice(2);
  uploads.set(key, file);
  if (uploads.size > UPLOADS_KEPT) uploads.delete(uploads.keys().next().value);
  location.hash = `search?upload=${key}`;
}

/** Returns the snapshot that answered. */
export async function showSearch(parameters, signal, info) {
  const hasImage = IMAGE_NAMES.some((name) => parameters.has(name));
  const isSearch = hasImage || parameters.has("text");
  const sameQuery = [...IMAGE_NAMES, "text", "seed"].every((n) => parameters.get(n) === shown.get(n));
  const extended = sameQuery && marksIn(parameters) === marksIn(shown);
  const focused = [...byId("grid").children].indexOf(document.activeElement.closest(".card"));
  const before = byId("grid").children.length;
  byId("search").ariaBusy = "true";
  try {
    const show = isSearch ? showHits : showSample;
    const snapshot = await show(parameters, signal, info, extended);
    byId("query").hidden = byId("combine").hidden = !hasImage;
    byId("feedback").hidden = !isSearch;
    if (!sameQuery) {
      byId("text").value = parameters.get("text") ?? "";
      byId("combine").control.checked = hasImage && parameters.has("text");
    }
    byId("shuffle").hidden = isSearch;
    if (!extended) scrollTo(0, 0);
    const links = byId("grid").querySelectorAll(".card > a");
    if (focused >= 0) links[extended ? focused : 0]?.focus({ preventScroll: true });
    else if (extended && links.length > before && before) links[before].focus();
    return snapshot;
  } catch (error) {
    // Earlier results stay below the error message. If there are none, show a sample instead.
    if (error instanceof ApiError && isSearch && !before) {
      await showSearch(new URLSearchParams(), signal, info);
    }
    throw error;
  } finally {
    if (!signal.aborted) byId("search").ariaBusy = "false";
  }
}

async function showSample(parameters, signal) {
  const seed = parameters.get("seed") ?? 0;
  const { snapshot, images } = await call("sample", { count: PAGE, seed }, { signal });
  shown = parameters;
  byId("heading").textContent = "From the collection";
  byId("status").textContent = "Click an image to find those that look like it.";
  byId("grid").replaceChildren(...images.map((image) => card(image)));
  byId("more").hidden = true;
  return snapshot;
}

async function showHits(parameters, signal, { limits }, extended) {
  const request = new URLSearchParams(parameters);
  const k = Number(parameters.get("k") ?? PAGE);
  request.set("k", k);
  request.delete("upload");
  const file = uploads.get(parameters.get("upload"));
  if (parameters.has("upload") && !file) {
    throw new ApiError("This tab no longer has that image; choose it again.");
  }
  if (file?.size > limits.upload_bytes) {
    const limit = byteSize(limits.upload_bytes);
    throw new ApiError(`That file has ${byteSize(file.size)}, and the limit is ${limit}.`);
  }
  const answer = await call("search", request, { signal, method: file ? "POST" : "GET", body: file });

  // The answer may be from a newer snapshot, in which the same images have other ids.
  const pending = extended && parameters.get("image") === (answer.query?.id ?? null) ? marks : null;
  marks = new Map();
  for (const kind in KINDS) for (const image of answer[kind]) marks.set(image.id, { kind, image });
  shown = withMarks(parameters);
  if (answer.query?.id) shown.set("image", answer.query.id);
  history.replaceState(null, "", `#search?${shown}`);
  if (pending && [...pending.keys()].every((id) => id.startsWith(`${answer.snapshot}-`))) {
    marks = pending;
  }
  mostMarks = limits.marks;

  const used = answer.like.length + answer.unlike.length;
  const title = answer.query ? "Similar images" : "Images";
  byId("heading").textContent = answer.text ? `${title} that match “${answer.text}”` : title;
  byId("status").textContent =
    `${counted(answer.hits.length, "result")}, nearest first` +
    (used ? `, refined by ${counted(used, "mark")}` : "");
  if (answer.query) showQuery(answer.query, file);
  byId("grid").replaceChildren(...answer.hits.map(hitCard));
  byId("more").hidden = answer.hits.length < k || k >= limits.results;
  byId("more").onclick = () => {
    const next = new URLSearchParams(shown);
    next.set("k", Math.min(2 * k, limits.results));
    location.replace(`#search?${next}`);
  };
  showMarks();
  return answer.snapshot;
}

function showQuery(query, file) {
  byId("query").replaceChildren(
    file ? element("img", { className: "picture", src: query.preview, alt: "" }) : picture(query),
    element("b", { title: file ? "" : fullName(query) }, (file ?? query).name),
    element("span", { className: "muted" }, file ? byteSize(file.size) : facts(query)),
  );
}

function hitCard(hit) {
  const actions = Object.entries(KINDS).map(([kind, labels]) =>
    action(kind, ...labels, () => toggle(kind, hit)),
  );
  const made = card(hit, { badge: String(hit.rank), value: hit.distance.toFixed(4), actions });
  made.dataset.id = hit.id;
  return made;
}

function toggle(kind, image) {
  if (marks.get(image.id)?.kind === kind) marks.delete(image.id);
  else if (marks.has(image.id) || marks.size < mostMarks) marks.set(image.id, { kind, image });
  else notify("error", `At most ${mostMarks} images can be marked.`);
  showMarks();
}

function showMarks() {
  for (const made of byId("grid").children) {
    const marked = marks.get(made.dataset.id)?.kind;
    made.dataset.mark = marked ?? "";
    for (const kind in KINDS) made.querySelector(`.${kind}`).ariaPressed = String(kind === marked);
  }
  const chips = [...marks.values()].map(({ kind, image }) => {
    const title = `Unmark ${image.name}, marked ${KINDS[kind][1].toLowerCase()}`;
    const onclick = () => toggle(kind, image);
    const sign = element("span", {}, KINDS[kind][0]);
    const properties = { className: kind, title, ariaLabel: title, onclick };
    return element("button", properties, picture(image), sign);
  });
  byId("marks").replaceChildren(...chips);
  byId("hint").hidden = marks.size > 0;
  byId("refine").disabled = marksIn(withMarks(shown)) === marksIn(shown);
  byId("clear").disabled = !marks.size;
}

function withMarks(parameters) {
  const next = new URLSearchParams(parameters);
  for (const kind in KINDS) next.delete(kind);
  for (const [id, { kind }] of marks) next.append(kind, id);
  return next;
}

const marksIn = (parameters) =>
  JSON.stringify(Object.keys(KINDS).map((kind) => parameters.getAll(kind).sort()));

function refine() {
  location.hash = `search?${withMarks(shown)}`;
}

byId("words").onsubmit = (event) => {
  event.preventDefault();
  const next = new URLSearchParams();
  const text = byId("text").value.trim();
  if (text) next.set("text", text);
  if (byId("combine").control.checked || !text) {
    for (const name of IMAGE_NAMES) if (shown.has(name)) next.set(name, shown.get(name));
  }
  const hash = `#search?${next}`;
  // The same address is asked for again after an error, and would not count as a change.
  if (location.hash === hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = hash;
};
byId("refine").onclick = refine;
byId("clear").onclick = () => {
  marks.clear();
  showMarks();
  refine();
};
byId("shuffle").onclick = () => {
  location.hash = `search?seed=${Math.floor(Math.random() * 1e6)}`;
};
byId("search").addEventListener("keydown", (event) => {
  const plain = !(event.ctrlKey || event.metaKey || event.altKey || event.target === byId("text"));
  if (plain && event.key.toLowerCase() === "r" && !byId("feedback").hidden) byId("refine").click();
});
