// An image in a grid, its keys, and its larger view.

import { pictureUrl } from "./api.js";
import { byId, byteSize, element } from "./dom.js";

export const fullName = (image) => `${image.folder}/${image.name}`;

export const facts = (image) =>
  image.size === null ? "" : `${image.width}×${image.height} · ${byteSize(image.size)}`;

export function picture(image, size = "thumbnail") {
  const url = pictureUrl(image, size);
  const made = element("img", { className: "picture", alt: image.name, loading: "lazy", src: url });
  made.draggable = false;
  made.onerror = () => {
    const text = "File missing, changed or unreadable";
    made.replaceWith(element("span", { className: "picture missing" }, text));
  };
  return made;
}

/** A button on a card. The card's link takes the focus, and `key` presses the button from there. */
export function action(name, symbol, label, key, onclick) {
  const title = `${label} (${key.toUpperCase()})`;
  const properties = { className: name, ariaLabel: label, title, tabIndex: -1, onclick };
  const made = element("button", properties, symbol);
  made.dataset.key = key;
  return made;
}

export function card(image, options = {}) {
  const { href = `#search?image=${image.id}`, badge, value, actions = [] } = options;
  const view = action("view", "⤢", "View larger", "v", () => showViewer(image, href));
  return element(
    "figure",
    { className: "card", title: fullName(image) },
    element("a", { href, ariaLabel: `Search from ${image.name}`, draggable: false }, picture(image)),
    badge && element("span", { className: "badge" }, badge),
    element("div", { className: "actions" }, view, ...actions),
    element(
      "figcaption",
      {},
      element("span", { className: "name" }, image.name),
      element("span", { className: "value" }, value),
      element("span", { className: "detail", dir: "ltr" }, image.short_folder),
    ),
  );
}

function showViewer(image, href) {
  const viewer = byId("viewer");
  const rows = [
    ["Path", fullName(image)],
    ["Size", facts(image)],
    ["Taken", image.taken?.replace("T", " ")],
    ["Distance", image.distance?.toFixed(4)],
    [image.keep ? "Kept" : "Spare", image.reason],
    ["Issue", image.issue],
    ["Suggested", image.suggested],
    ["Copy of", image.copy_of],
    ...Object.entries(image.metadata),
  ].filter(([, value]) => value != null);
  const list = rows.flatMap(([name, value]) => [
    element("dt", { className: "muted" }, name),
    element("dd", {}, String(value)),
  ]);
  const close = () => viewer.close();
  viewer.replaceChildren(
    picture(image, "large"),
    element(
      "footer",
      {},
      element("dl", {}, ...list),
      element("a", { className: "button primary", href, onclick: close }, "Search from it"),
      element("button", { onclick: close, autofocus: true }, "Close"),
    ),
  );
  viewer.onclick = (event) => {
    if (event.target === viewer) close(); // and return nothing: false would cancel the link's click
  };
  viewer.showModal();
}

/** The link of the card in the next or the previous row that is nearest to straight across. */
function across(links, from, step) {
  const here = links[from].getBoundingClientRect();
  const ahead = step > 0 ? links.slice(from + 1) : links.slice(0, from).reverse();
  let best;
  for (const link of ahead) {
    const { top, left } = link.getBoundingClientRect();
    if (Math.abs(top - here.top) < 2) continue;
    if (best && Math.abs(top - best.top) >= 2) break;
    const offset = Math.abs(left - here.left);
    if (!best || offset < best.offset) best = { link, top, offset };
  }
  return best?.link;
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const current = event.target.closest(".card");
  if (!current) return;
  const links = [...current.closest("section").querySelectorAll(".card > a")];
  const at = links.indexOf(current.querySelector("a"));
  const moves = {
    ArrowLeft: () => links[at - 1],
    ArrowRight: () => links[at + 1],
    ArrowUp: () => across(links, at, -1),
    ArrowDown: () => across(links, at, 1),
  };
  const buttons = [...current.querySelectorAll("button")];
  const pressed = buttons.find((button) => button.dataset.key === event.key.toLowerCase());
  if (!pressed && !moves[event.key]) return;
  event.preventDefault();
  if (pressed) pressed.dispatchEvent(new MouseEvent("click", { shiftKey: event.shiftKey }));
  else moves[event.key]()?.focus();
});
