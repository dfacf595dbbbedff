// Groups of similar texts, for someone who does not yet know what the labels should be.

import { count, drawer, empty, fill, h, intro, percent, quoted, submitting, tick } from "./dom.js";
import { attempt, get, labelRows, state } from "./server.js";

export function groupsView() {
  const body = h("div");
  const next = h("p.controls");
  const names = h("datalist", { id: "label-names" });
  const drawNames = drawer(names, (labels) => labels.map((value) => h("option", { value })));
  let groupedAt = Infinity; // How many rows the model had read then.
  let isTouched = false;

  const load = attempt(async () => {
    [groupedAt, isTouched] = [state.status.embedded, false];
    if (!body.firstChild) fill(body, h("p.empty.muted", { role: "status" }, "Looking for groups…"));
    const groups = (await get("groups")).filter((group) => group.rows.length);
    if (isTouched) return;
    fill(body, groups.length
      ? h("div.grid", { oninput: () => (isTouched = true) }, groups.map(card))
      : h("div.card", null, empty("No groups are left", "Too few texts are without a label.")));
  });
  const drawNext = drawer(next, (labels) => [
    h(labels ? "a.button.primary" : "a.button", { href: "#label" },
      labels ? `Start labelling, with ${count(labels, "label")}` : "Skip this, and type labels as you go"),
    h("button", { onclick: load }, "Group again"),
  ]);

  return {
    element: h("div", null, intro("What is in this file?",
      "These are groups of similar texts that have no label yet. Name the ones that you care about. " +
      "The name becomes a label, and the ticked texts get it. Two groups can share a name."), next, body, names),
    enter: load,
    update({ labels, embedded, rows }) {
      drawNames(labels.map(({ name }) => name));
      drawNext(labels.length);
      // The first groups come from few rows. They are redone unless someone is at work on them.
      const hasGrown = embedded > groupedAt && (embedded === rows || embedded >= 4 * groupedAt);
      if (hasGrown && groupedAt < 3000 && !isTouched && !body.contains(document.activeElement)) load();
    },
  };
}

function card({ share, phrases, rows }) {
  const title = phrases.slice(0, 3).join(", ") || "Mixed texts";
  const ticks = rows.map(({ text }) => tick(h("span.prose", null, text), { checked: true }));
  const input = h("input.grow", { "aria-label": `A label for the group: ${title}`, placeholder: "Name this group", list: "label-names", required: true, maxlength: 200, autocomplete: "off" });
  const fields = h("div.controls", null, input, h("button", null, "Label"));
  const done = h("p.note.good", { hidden: true, tabindex: -1 });

  const name = attempt(async () => {
    const chosen = rows.filter((_, index) => ticks[index].control.checked).map(({ row }) => row);
    const words = `Labelled ${count(chosen.length, "text")} as ${quoted([input.value.trim()])}.`;
    await labelRows(chosen, [input.value], words, () => {
      [fields.hidden, done.hidden] = [!fields.hidden, !done.hidden];
      for (const { control } of ticks) control.disabled = fields.hidden;
      fill(done, words);
      (fields.hidden ? done : input).focus({ preventScroll: true });
    });
  });
  const needOne = () => input.setCustomValidity(ticks.some(({ control }) => control.checked) ? "" : "Tick at least one text.");

  return h("form.card.group", { onsubmit: submitting(name), onchange: needOne },
    h("p.eyebrow", null, `About ${percent(Math.max(share, 0.01))} of the texts`),
    h("h3", { dir: "auto" }, title),
    h("ul.plain", null, ticks.map((own) => h("li", null, own))), fields, done);
}
