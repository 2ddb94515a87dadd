// Building elements. Text always goes in as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const number = (count) => count.toLocaleString("en");

export const counted = (count, what) => `${number(count)} ${what}${count === 1 ? "" : "s"}`;

export function byteSize(bytes) {
  const units = ["B", "kB", "MB", "GB"];
  while (bytes >= 999.5 && units.length > 1) {
    bytes /= 1000;
    units.shift();
  }
  return `${Number(bytes.toPrecision(3))} ${units[0]}`;
}

/** Show a message in a notice, or with none hide it. */
export function notify(id, message) {
  byId(id).querySelector("span").textContent = message ?? "";
  byId(id).hidden = !message;
}

const causes = new Map();

/** For what is checked again and again: a dismissed notice returns only with another cause. */
export function notifyOnce(id, message, cause = message) {
  if (causes.get(id) !== cause) notify(id, message);
  causes.set(id, cause);
}

for (const notice of document.querySelectorAll(".notices > p")) {
  const onclick = () => (notice.hidden = true);
  notice.append(element("button", { className: "dismiss", ariaLabel: "Dismiss", onclick }, "✕"));
}
