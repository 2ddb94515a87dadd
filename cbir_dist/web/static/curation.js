// The Clusters and Audit views: the start of each group or all of one, and a selection to download.

import { action, card, facts } from "./cards.js";
import { byId, counted, element, notify, number } from "./dom.js";
import { showListFilters, suggest } from "./filters.js";
import { firstOnly, patiently, showList } from "./paging.js";
import { Selection } from "./selection.js";
import { address, go } from "./visits.js";

/** The images of each group in the overview. */
const PER_GROUP = 12;

const CLUSTERS = {
  name: "clusters",
  option: "k",
  heading: (group) => `Cluster ${number(group)}`,
  value: (file) => file.distance.toFixed(4),
  describe: ({ rows, groups }) =>
    `${counted(rows, "image")} in ${counted(groups, "cluster")}, the most central first.`,
};
const AUDIT = {
  name: "audit",
  option: "label",
  heading: (issue) => issue[0].toUpperCase() + issue.slice(1),
  value: (file) => file.score.toFixed(2),
  describe: ({ rows, images }) =>
    `${counted(images, "image")} audited: ` +
    (rows ? `${counted(rows, "issue")}, the worst first.` : "no issue."),
};

for (const { name } of [CLUSTERS, AUDIT]) {
  byId(name).querySelector(".list").before(byId("selection").content.cloneNode(true));
}

export const showClusters = (...given) => showGroups(CLUSTERS, ...given);

export function showAudit(parameters, signal, info) {
  const columns = Object.keys(info.metadata).filter((c) => !info.metadata[c].startsWith("list"));
  const options = [...new Set(["folder", ...columns])].map((name) => new Option(name, name));
  byId("label").replaceChildren(new Option("none", ""), ...options);
  return showGroups(AUDIT, parameters, signal, info);
}

async function showGroups(view, parameters, signal, info) {
  const { name, option } = view;
  const part = (selector) => byId(name).querySelector(selector);
  const given = [...parameters].filter(([key]) => key === option || key === "filter");
  const [options, group] = [Object.fromEntries(given), parameters.get("group")];
  const selection = new Selection(JSON.stringify([name, options[option], options.filter]));
  const say = (text) => (part(".selection [role=status]").textContent = text);
  const send = (form) =>
    patiently(`${name}/${form}`, options, { signal, method: "POST", body: body() }, say);
  const body = () => JSON.stringify(selection.request);
  /** [element, row] for each card, in the order of the page. */
  let cards = [];
  /** The place of the card that was pressed last, from which Shift selects a range. */
  let anchor;

  function paintCard([made, row]) {
    const isSelected = selection.has(row);
    made.classList.toggle("selected", isSelected);
    made.querySelector(".select").ariaPressed = String(isSelected);
  }

  function paint() {
    selection.save();
    cards.forEach(paintCard);
    for (const button of byId(name).querySelectorAll(".all")) button.paint();
    const { count } = selection;
    say(count ? `${number(count)} selected` : "Select images with ✓, or S on the keyboard.");
    part(".download").disabled = part(".unselect").disabled = !count;
  }

  function toggle(place, isRange) {
    const other = isRange ? (anchor ?? place) : place;
    const isSelected = !selection.has(cards[place][1]);
    const range = cards.slice(Math.min(place, other), Math.max(place, other) + 1);
    for (const [, row] of range) selection.set(row, isSelected);
    anchor = place;
    paint();
  }

  function groupOf({ group: id, group_size: size }) {
    const all = element("button", { className: "all" });
    all.paint = () => (all.textContent = selection.hasGroup(id) ? "Select none" : "Select all");
    all.onclick = () => {
      selection.toggleGroup(id, size);
      paint();
    };
    all.paint();
    const href = address(name, parameters, { group: id });
    const isCut = group === null && size > PER_GROUP;
    const heading = element("h2", {}, `${view.heading(id)} · ${counted(size, "image")}`);
    const open = isCut && element("a", { className: "button", href }, "Show all");
    const top = element("div", { className: "title" }, heading, open, all);
    const made = element("div", { className: "panel" }, top, element("div", { className: "grid" }));
    made.dataset.group = id;
    if (group === null) made.dataset.size = Math.min(size, PER_GROUP);
    return made;
  }

  function append(list, file) {
    if (list.lastChild?.dataset.group !== String(file.group)) list.append(groupOf(file));
    const place = cards.length;
    const tick = action("select", "✓", "Select", "s", (event) => toggle(place, event.shiftKey));
    const href = address("search", {}, { image: file.id, filter: options.filter });
    const made = card(file, { href, value: view.value(file), actions: [tick] });
    const label = file.metadata[options.label] ?? file.folder.split("/").pop();
    const note = file.suggested == null ? facts(file) : `${label} → ${file.suggested}`;
    made.lastChild.append(element("span", { className: "facts" }, note));
    cards.push([made, file.row]);
    paintCard(cards[place]);
    list.lastChild.lastChild.append(made);
  }

  async function start({ run, unmeasured }) {
    if (unmeasured) byId("unmeasured").firstElementChild.textContent = counted(unmeasured, "image");
    byId("unmeasured").hidden = !unmeasured;
    [cards, anchor] = [[], undefined];
    const before = selection.count;
    if (selection.run !== run) selection.use(before ? await send("selection") : { run });
    if (selection.count !== before) {
      const counts = `${number(before)} to ${number(selection.count)}`;
      notify("note", `The index has changed, and with it the selection: from ${counts}.`);
    }
    paint();
    part(".selection").hidden = false;
  }

  part(".selection").hidden = true;
  part(".unselect").onclick = () => {
    selection.use({ run: selection.run });
    paint();
  };
  part(".download").onclick = async () => {
    try {
      const href = URL.createObjectURL(await send("csv"));
      element("a", { href, download: `${name}.csv` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      if (!signal.aborted) notify("error", error.message);
    }
    if (!signal.aborted) paint();
  };
  byId(option).value = options[option] ?? "";
  byId(option).form.onsubmit = (event) => {
    event.preventDefault();
    go(address(name, options, { [option]: byId(option).value || null }));
  };
  Object.assign(part(".back"), { hidden: group === null, href: address(name, options) });
  showListFilters(name, options, info);

  const share = group === null ? { per_group: PER_GROUP } : { group };
  const answer = await showList(name, { ...options, ...share }, signal, info, {
    start,
    append,
    describe(page, shown) {
      if (group === null) return view.describe(page);
      return page.total ? firstOnly(shown).trim() : "That group is not in this snapshot.";
    },
  });
  suggest(answer.files ?? []);
  return answer;
}
