// What each entry of the browser's history remembers, so that Back and a reload find it as it was.

const SCROLL_MILLISECONDS = 200;
const LINKS = "section:not([hidden]) .card > a";

/** False while a view loads, when the page on screen is not yet that of the address. */
let settled = false;
let scrolling;

history.scrollRestoration = "manual"; // the browser would scroll before the images are there

export const recall = () => history.state ?? {};

export const remember = (values, address) =>
  history.replaceState({ ...recall(), ...values }, "", address);

/** The same parameters, with some set or, where the value is null or undefined, deleted. */
export function changed(parameters, values = {}) {
  const next = new URLSearchParams(parameters);
  for (const [name, value] of Object.entries(values)) {
    if (value == null) next.delete(name);
    else next.set(name, value);
  }
  return next;
}

export const address = (view, parameters, values) => `#${view}?${changed(parameters, values)}`;

/** Show an address, even if it is the current one. `replace` adds no entry to the history. */
export function go(hash, state = {}, replace = location.hash === hash) {
  history[replace ? "replaceState" : "pushState"](state, "", hash);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function leave() {
  settled = false;
}

/** Scroll to the remembered place, or else to the top. */
export function arrive() {
  const { scroll = 0, focus = -1 } = recall();
  scrollTo(0, scroll);
  document.querySelectorAll(LINKS)[focus]?.focus({ preventScroll: true });
  settled = true;
}

function rememberPlace() {
  const focus = [...document.querySelectorAll(LINKS)].indexOf(document.activeElement);
  if (settled) remember({ scroll: scrollY, focus });
}

addEventListener("popstate", leave); // "hashchange" comes later, when a place may have been lost
document.addEventListener("click", rememberPlace, { capture: true });
addEventListener("scroll", () => {
  clearTimeout(scrolling); // browsers limit how often the history may change
  scrolling = setTimeout(rememberPlace, SCROLL_MILLISECONDS);
});
