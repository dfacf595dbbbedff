// Groups of similar texts, for someone who does not yet know what the labels should be.

import { chips, count, drawer, empty, fill, h, intro, percent, quoted, submitting, tick } from "./dom.js";
import { attempt, follower, get, state, write } from "./server.js";

export function groupsView() {
  const body = h("div");
  const next = h("p.controls");
  const names = h("datalist", { id: "label-names" });
  const drawNames = drawer(names, (labels) => labels.map((value) => h("option", { value })));
  let groupedAt = Infinity; // How many rows the model had read then.
  let isTouched = false;
  let isLost = false;
  let cards = [];

  const follow = follower(() => cards.flatMap(({ rows }) => rows), (changes) => {
    for (const [row, now] of changes) Object.assign(row, { isGone: !now }, now && { seen: now.seen, labels: now.labels });
    for (const { draw } of cards) draw();
  });
  const load = attempt(async () => {
    [groupedAt, isTouched, isLost] = [state.status.embedded, false, false];
    if (!body.firstChild) fill(body, h("p.empty.muted", { role: "status" }, "Looking for groups…"));
    const groups = await get("groups").catch((error) => {
      isLost = error.isTrouble;
      throw error;
    });
    if (isTouched) return;
    cards = groups.filter((group) => group.rows.length).map((group) => card(group, follow));
    follow.again();
    fill(body, cards.length
      ? h("div.grid", { oninput: () => (isTouched = true) }, cards.map(({ element }) => element))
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
      if (isLost || (hasGrown && groupedAt < 3000 && !isTouched && !body.contains(document.activeElement))) load();
      follow();
    },
  };
}

/** A text that has a label, from here or from elsewhere, can no longer be ticked. */
function card({ share, phrases, rows }, follow) {
  const title = phrases.slice(0, 3).join(", ") || "Mixed texts";
  const answers = rows.map(() => h("span.answer"));
  // A text that is too long to show whole is not ticked for the person.
  const ticks = rows.map(({ text, cut }, index) =>
    tick(h("span", null, h("span.prose", null, text), " ", answers[index]), { checked: !cut }));
  const input = h("input.grow", { "aria-label": `A label for the group: ${title}`, placeholder: "Name this group", list: "label-names", required: true, maxlength: 200, autocomplete: "off" });
  const fields = h("div.controls", null, input, h("button", null, "Label"));
  const done = h("p.note.good", { hidden: true, tabindex: -1 });
  const chosen = () => rows.filter((_, index) => ticks[index].control.checked && !ticks[index].control.disabled);
  let named = []; // The texts that `done` speaks of, each with its state then.

  function draw() {
    rows.forEach(({ labels, isGone }, index) => {
      ticks[index].control.disabled = Boolean(labels || isGone);
      fill(answers[index], isGone ? chips(["No longer in the file"], "guess") : labels && chips(labels));
    });
    fields.hidden = ticks.every(({ control }) => control.disabled);
    done.hidden = !named.length || named.some(([row, labels]) => String(row.labels) !== labels);
    input.setCustomValidity(chosen().length ? "" : "Tick at least one text.");
  }

  const name = attempt(async () => {
    const own = chosen();
    const words = (saved) => `Labelled ${count(saved.texts, "text")} as ${quoted(saved.labels)}.`;
    const saved = await write("labels", { seen: own.map(({ seen }) => seen), labels: [{ name: input.value }] }, words, follow.again);
    named = own.map((row) => [row, String(saved.labels)]);
    fill(done, words(saved));
    input.value = "";
    draw();
    done.focus({ preventScroll: true });
  });

  const element = h("form.card.group", { onsubmit: submitting(name), onchange: draw },
    h("p.eyebrow", null, `About ${percent(Math.max(share, 0.01))} of the texts`),
    h("h3", { dir: "auto" }, title),
    h("ul.plain", null, ticks.map((own) => h("li", null, own))), fields, done);
  draw();
  return { element, rows, draw };
}
