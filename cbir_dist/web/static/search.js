// The search view. The address holds the query, its filter and its marks, so bookmarks work.

import { ApiError, call } from "./api.js";
import { card, facts, fullName, picture } from "./cards.js";
import { byId, byteSize, counted, element, notify } from "./dom.js";
import { showFilters, suggest } from "./filters.js";
import { KINDS, markButtons, markEdits, useMarks, withMarks } from "./marks.js";
import { findUpload, keepUpload } from "./uploads.js";
import { address, changed, go, recall, remember } from "./visits.js";

const PAGE = 60;
const IMAGE_NAMES = ["image", "upload"];
const QUERY_NAMES = [...IMAGE_NAMES, "text", "seed"];
const MARK_NAMES = Object.keys(KINDS);

/** The parameters of the results on screen. Their ids are those of the snapshot that answered. */
let shown = new URLSearchParams();

/** The address of a new search, which keeps the filter of the one on screen. */
const newSearch = (values) => address("search", {}, { ...values, filter: shown.get("filter") });

const asShown = (parameters, names) =>
  names.every((name) => String(parameters.getAll(name)) === String(shown.getAll(name)));

export async function searchFile(file, limit) {
  if (file.size > limit) {
    const message = `That file has ${byteSize(file.size)}, and the limit is ${byteSize(limit)}.`;
    return notify("error", message);
  }
  try {
    go(newSearch({ upload: await keepUpload(file) }));
  } catch {
    notify("error", "That is a folder, or cannot be read. Give one image file.");
  }
}

/** Returns the answer. */
export async function showSearch(parameters, signal, info) {
  const isSearch = [...IMAGE_NAMES, "text"].some((name) => parameters.has(name));
  const sameQuery = asShown(parameters, QUERY_NAMES);
  const hadFocus = document.activeElement.closest("#grid, #feedback, #viewer");
  const before = byId("grid").children.length;
  byId("search").ariaBusy = "true";
  try {
    const answer = await (isSearch ? showHits : showSample)(parameters, signal, info);
    const hasImage = Boolean(answer.query);
    byId("query").hidden = byId("combine").hidden = !hasImage;
    byId("feedback").hidden = !isSearch;
    if (!isSearch) byId("filters").hidden = true;
    byId("shuffle").hidden = isSearch;
    if (!sameQuery) {
      byId("text").value = parameters.get("text") ?? "";
      byId("combine").control.checked = hasImage && parameters.has("text");
    }
    if (hadFocus) byId("grid").querySelector("a")?.focus({ preventScroll: true });
    return answer;
  } catch (error) {
    // Earlier results stay below the message, unless their query is gone or there are none.
    if (error instanceof ApiError && isSearch && (!before || error.status === 410)) {
      await showSearch(new URLSearchParams(), signal, info);
    }
    throw error;
  } finally {
    if (!signal.aborted) byId("search").ariaBusy = "false";
  }
}

async function showSample(parameters, signal) {
  const seed = parameters.get("seed") ?? 0;
  const answer = await call("sample", { count: PAGE, seed }, { signal });
  shown = parameters;
  byId("heading").textContent = "From the collection";
  byId("status").textContent = "Click an image to find those that look like it.";
  byId("grid").replaceChildren(...answer.images.map((image) => card(image)));
  byId("more").hidden = true;
  return answer;
}

async function showHits(parameters, signal, { limits, filterable }) {
  const k = Number(parameters.get("k") ?? PAGE);
  const file = parameters.has("upload") ? await findUpload(parameters.get("upload")) : undefined;
  if (parameters.has("upload") && !file) {
    throw new ApiError("This browser no longer has that image; choose it again.");
  }
  const request = changed(parameters, { k, upload: null, skip_gone: true });
  const options = { signal, method: file ? "POST" : "GET", body: file?.bytes };
  const answer = await call("search", request, options);

  const isReturn = asShown(parameters, [...QUERY_NAMES, ...MARK_NAMES]); // from another view
  const edits = recall().edits ?? (isReturn ? markEdits() : []);
  // The answer may be from a newer snapshot, in which the same images have other ids.
  shown = changed(parameters, { image: answer.query?.id ?? null, like: null, unlike: null });
  for (const kind in KINDS) for (const image of answer[kind]) shown.append(kind, image.id);
  remember({}, `#search?${shown}`);
  notify("note", changesSince(parameters.get("image"), answer));

  const used = answer.like.length + answer.unlike.length;
  const title = answer.query ? "Similar images" : "Images";
  byId("heading").textContent = answer.text ? `${title} that match “${answer.text}”` : title;
  byId("status").textContent =
    `${counted(answer.hits.length, "result")}, nearest first` +
    (used ? `, refined by ${counted(used, "mark")}` : "") +
    (shown.has("filter") ? ", filtered" : "");
  if (answer.query) showQuery(answer.query, file);
  byId("grid").replaceChildren(...answer.hits.map(hitCard));
  byId("more").hidden = answer.hits.length < k || k >= limits.results;
  byId("more").onclick = () => {
    const next = changed(shown, { k: Math.min(2 * k, limits.results) });
    go(`#search?${next}`, { ...recall(), focus: k }, true);
  };
  useMarks(answer, edits, limits.marks);
  showFilters("search", filterable, shown.get("filter"), useFilter);
  suggest(answer.hits);
  return answer;
}

/** What has become of the query and the marked images since the address was made. */
function changesSince(queryId, { query, gone, moved }) {
  const [lost, elsewhere] = [gone, moved].map((ids) => ids.filter((id) => id !== queryId).length);
  const instead = query ? "the first image marked good" : "the words alone";
  return [
    gone.includes(queryId) && `The query's image has left the index; this searches by ${instead}.`,
    moved.includes(queryId) && `The query's image is now ${fullName(query)}.`,
    lost && `Left out, as changed or no longer in the index: ${counted(lost, "marked image")}.`,
    elsewhere && `Found at another path: ${counted(elsewhere, "marked image")}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function showQuery(query, file) {
  byId("query").replaceChildren(
    file ? element("img", { className: "picture", src: query.preview, alt: "" }) : picture(query),
    element("b", { title: file ? "" : fullName(query) }, (file ?? query).name),
    element("span", { className: "muted" }, file ? byteSize(file.bytes.byteLength) : facts(query)),
  );
}

function hitCard(hit) {
  const made = card(hit, {
    href: newSearch({ image: hit.id }),
    badge: String(hit.rank),
    value: hit.distance.toFixed(4),
    actions: markButtons(hit),
  });
  made.dataset.id = hit.id;
  return made;
}

function useFilter(filter) {
  go(address("search", shown, { filter, k: null }), { edits: markEdits() });
}

byId("words").onsubmit = (event) => {
  event.preventDefault();
  const text = byId("text").value.trim();
  const withImage = byId("combine").control.checked || !text;
  const image = IMAGE_NAMES.map((name) => [name, withImage ? shown.get(name) : null]);
  go(newSearch({ text: text || null, ...Object.fromEntries(image) }));
};
byId("refine").onclick = () => go(`#search?${withMarks(shown)}`, { edits: [] });
byId("clear").onclick = () => {
  go(address("search", shown, { like: null, unlike: null }), { edits: [] });
};
byId("shuffle").onclick = () => go(`#search?seed=${Math.floor(Math.random() * 1e6)}`);
byId("search").addEventListener("keydown", (event) => {
  const plain = !(event.ctrlKey || event.metaKey || event.altKey || event.target.closest("form"));
  if (plain && event.key.toLowerCase() === "r" && !byId("feedback").hidden) byId("refine").click();
});
