// The form for the columns of `cbir serve --filterable`, to and from the API's JSON filter.

import { byId, element } from "./dom.js";
import { address, go } from "./visits.js";

/** Each is {column, operator, input, read}. With no operator, the column must equal the value. */
let fields = [];

function inputType(type) {
  if (/int64|double/.test(type)) return "number";
  if (type.startsWith("date")) return "date";
  return type.startsWith("timestamp") ? "datetime-local" : "text";
}

function fieldsOf(column, type) {
  if (type.includes("bool")) {
    const options = [["any", ""], ["yes", "true"], ["no", "false"]].map((o) => new Option(...o));
    const input = element("select", { ariaLabel: column }, ...options);
    return [{ column, input, read: (value) => value === "true" }];
  }
  const properties = { type: inputType(type), step: "any" };
  const read = properties.type === "number" ? Number : String;
  if (properties.type === "text" || type.startsWith("list")) {
    return [{ column, read, input: element("input", { ...properties, ariaLabel: column }) }];
  }
  return Object.entries({ gte: "from", lte: "to" }).map(([operator, word]) => {
    const names = { placeholder: word, ariaLabel: `${column} ${word}` };
    return { column, operator, read, input: element("input", { ...properties, ...names }) };
  });
}

/** Offer the values of each text column that the images on screen have. */
export function suggest(images) {
  for (const { column, input } of fields) {
    const values = new Set(images.flatMap((image) => image.metadata[column] ?? []));
    input.list?.replaceChildren(...[...values].sort().map((value) => new Option(value)));
  }
}

function datalist(input, id) {
  input.setAttribute("list", id);
  return element("datalist", { id });
}

function conditionsOf(filter) {
  try {
    return new Map(Object.entries(JSON.parse(filter || "{}")));
  } catch {
    return new Map([[null, null]]); // a mistyped address, which "Clear filters" can mend
  }
}

/** Move the form to a view. `types` is by column; `filter`, also for `apply`, is JSON or null. */
export function showFilters(view, types, filter, apply) {
  const [form, place] = [byId("filters"), byId(view).querySelector(".filters")];
  if (form.parentNode !== place) place.append(form);
  form.hidden = !Object.keys(types).length;
  form.onsubmit = (event) => {
    event.preventDefault();
    apply(chosenFilter());
  };
  byId("unfilter").onclick = () => apply(null);
  const conditions = conditionsOf(filter);
  const focused = fields.findIndex(({ input }) => input === document.activeElement);
  const columns = Object.entries(types).map(([column, type]) => fieldsOf(column, type));
  fields = columns.flat();
  for (const { column, operator, input } of fields) {
    const condition = conditions.get(column);
    const value = operator ? condition?.[operator] : condition;
    input.value = typeof value === "object" ? "" : (value ?? "");
  }
  const rows = columns.flatMap((own, position) => [
    element("span", { className: "muted" }, own[0].column),
    element(
      "div",
      { className: "row" },
      ...own.map(({ input }) => input),
      own[0].input.type === "text" && datalist(own[0].input, `values-${position}`),
    ),
  ]);
  byId("fields").replaceChildren(...rows);
  byId("filter-count").textContent = conditions.size || "";
  byId("unfilter").disabled = !conditions.size;
  fields[focused]?.input.focus({ preventScroll: true });
}

/** For a view whose other `options` a new filter keeps. */
export function showListFilters(view, options, { filterable }) {
  showFilters(view, filterable, options.filter, (filter) => go(address(view, options, { filter })));
}

/** What the form holds, as JSON; or null if it is empty. */
function chosenFilter() {
  const conditions = new Map();
  for (const { column, operator, input, read } of fields) {
    if (!input.value.trim()) continue;
    const value = read(input.value.trim());
    conditions.set(column, operator ? { ...conditions.get(column), [operator]: value } : value);
  }
  return conditions.size ? JSON.stringify(Object.fromEntries(conditions)) : null;
}
