// The Duplicates and Skipped views.

import { card, facts } from "./cards.js";
import { counted, element, number } from "./dom.js";
import { showListFilters, suggest } from "./filters.js";
import { firstOnly, showList } from "./paging.js";

function copyCard(file) {
  const value = file.kind === "near" && !file.keep ? file.distance.toFixed(4) : "";
  const made = card(file, { badge: file.badge, value });
  const why = file.copy_of ? `${file.reason}: ${file.copy_of.split("/").pop()}` : file.reason;
  const reason = element("span", { className: "facts reason", title: file.copy_of ?? "" }, why);
  made.lastChild.append(element("span", { className: "facts" }, facts(file)), reason);
  made.classList.toggle("keep", file.badge === "keep");
  // The verdicts may be hours old, but the server looks at the file for each picture.
  made.querySelector("img").addEventListener("error", () => {
    if (["missing", "changed"].includes(file.badge)) return;
    made.classList.remove("keep");
    made.querySelector(".badge").textContent = "missing or changed";
    if (file.keep) reason.textContent = "Its copies may be all that is left; run `cbir update`.";
  });
  return made;
}

export async function showDuplicates(parameters, signal, info) {
  const options = parameters.has("filter") ? { filter: parameters.get("filter") } : {};
  showListFilters("duplicates", options, info);
  const answer = await showList("duplicates", options, signal, info, {
    describe: ({ total, groups }, shown) =>
      (total
        ? `${counted(total, "file")} in ${counted(groups, "group")}. Nothing is deleted here.`
        : "No copies were found.") + firstOnly(shown),
    append(list, file) {
      if (list.lastChild?.dataset.group !== String(file.group)) {
        const heading = `Group ${number(file.group)} · ${counted(file.group_size, "file")}`;
        list.append(element("div", { className: "group" }, element("h2", {}, heading)));
        Object.assign(list.lastChild.dataset, { group: file.group, size: file.group_size });
      }
      list.lastChild.append(copyCard(file));
    },
  });
  suggest(answer.files ?? []);
  return answer;
}

function leftOut(ignored) {
  const counts = Object.entries(ignored).map(([kind, count]) => `${number(count)} ${kind}`);
  return counts.length ? ` Left out by type or by rule: ${counts.join(", ")}.` : "";
}

export const showSkipped = (_, signal, info) =>
  showList("skipped", {}, signal, info, {
    describe: ({ total, ignored }, shown) =>
      (total
        ? `${counted(total, "file")} could not be read, or used as images.`
        : "Every file of a supported type was indexed.") +
      leftOut(ignored) +
      firstOnly(shown),
    append(list, file) {
      const folder = element("span", { className: "muted" }, `${file.folder}/`);
      const cells = [element("td", {}, folder, file.name), element("td", {}, file.reason)];
      list.append(element("tr", {}, ...cells));
    },
  });
