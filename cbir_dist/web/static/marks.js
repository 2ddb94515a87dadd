// The good and bad marks of a search. The address holds those that the results were refined by,
// and the history's entry those that were set or taken away since.

import { action, picture } from "./cards.js";
import { byId, element, notify } from "./dom.js";
import { remember } from "./visits.js";

export const KINDS = { like: ["✓", "Good", "g"], unlike: ["✕", "Bad", "b"] };

/** Both hold {kind, image} by `keyOf`. An edit with no kind takes a mark away. */
let applied = new Map();
let edits = new Map();
let most = 0;

/** The part of an id that is the same in every snapshot. */
const keyOf = (id) => id.split("-")[2];

const marks = () => new Map([...new Map([...applied, ...edits])].filter(([, { kind }]) => kind));

export const markEdits = () => [...edits];

export const markButtons = (image) =>
  Object.entries(KINDS).map(([kind, labels]) => action(kind, ...labels, () => toggle(kind, image)));

/** Take the marks of a search's answer, and some `markEdits` on top of them. */
export function useMarks(answer, givenEdits, limit) {
  applied = new Map();
  for (const kind in KINDS) {
    for (const image of answer[kind]) applied.set(keyOf(image.id), { kind, image });
  }
  edits = new Map(givenEdits);
  most = limit;
  showMarks();
}

/** The parameters, with the marks on screen in place of their own. */
export function withMarks(parameters) {
  const next = new URLSearchParams(parameters);
  for (const kind in KINDS) next.delete(kind);
  for (const { kind, image } of marks().values()) next.append(kind, image.id);
  return next;
}

function toggle(kind, image) {
  const [key, now] = [keyOf(image.id), marks()];
  if (now.get(key)?.kind === kind) edits.set(key, { image });
  else if (now.has(key) || now.size < most) edits.set(key, { kind, image });
  else notify("error", `At most ${most} images can be marked.`);
  showMarks();
}

function showMarks() {
  for (const [key, { kind }] of edits) if (kind === applied.get(key)?.kind) edits.delete(key);
  remember({ edits: markEdits() });
  const now = marks();
  for (const made of byId("grid").children) {
    const marked = now.get(keyOf(made.dataset.id))?.kind;
    made.dataset.mark = marked ?? "";
    for (const kind in KINDS) made.querySelector(`.${kind}`).ariaPressed = String(kind === marked);
  }
  const chips = [...now.values()].map(({ kind, image }) => {
    const title = `Unmark ${image.name}, marked ${KINDS[kind][1].toLowerCase()}`;
    const onclick = () => {
      toggle(kind, image);
      byId("grid").querySelector("a")?.focus({ preventScroll: true }); // the button is gone
    };
    const sign = element("span", {}, KINDS[kind][0]);
    const properties = { className: kind, title, ariaLabel: title, onclick };
    return element("button", properties, picture(image), sign);
  });
  byId("marks").replaceChildren(...chips);
  byId("hint").hidden = now.size > 0;
  byId("refine").disabled = !edits.size;
  byId("clear").disabled = !now.size;
}
