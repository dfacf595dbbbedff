// The list of texts: search it, filter it, label many at once, or correct one.

import { cells, chips, count, dialog, drawer, empty, fill, h, intro, quoted, tick } from "./dom.js";
import { Picker } from "./picker.js";
import { attempt, get, labelRows, state } from "./server.js";

const TYPING_PAUSE_MS = 200;
const option = (value, words) => h("option", { value }, words);

export function rowsView() {
  let rows = [];
  let ticked = new Set();
  let latest = 0;
  let timer;

  const select = (name, ...options) => h("select", { "aria-label": name, onchange: () => search() }, options);
  const query = h("input.grow", {
    type: "search", "aria-label": "Search the texts", placeholder: "Search the texts", maxlength: 1000,
    oninput: () => (clearTimeout(timer), (timer = setTimeout(search, TYPING_PAUSE_MS))),
  });
  const by = select("How to search", option("words", "By words"), option("meaning", "By meaning"));
  const label = select("Label");
  const whose = select("Who labelled it", option("", "All texts"), option("person", "Labelled by a person"),
    option("model", "Not labelled yet"), option("skipped", "Skipped"));
  const total = h("span", { role: "status" }, "Loading…");
  const all = tick(total, {
    "aria-label": "Select every text that is listed",
    onchange: (event) => ((ticked = new Set(event.target.checked ? rows : [])), draw()),
  });
  const labelTicked = h("button.primary.push", { onclick: () => ask([...ticked]) });
  const list = h("ul.plain");
  const end = h("div");
  const drawLabels = drawer(label, (names, none) => [
    option("", "Any label"), names.map((name) => option(name, name)), option(none, "None of these"),
  ]);

  async function fetchRows(start) {
    const own = ++latest;
    list.ariaBusy = "true";
    const found = await get("rows", { query: query.value, by: by.value, label: label.value, state: whose.value, start });
    if (own !== latest) return;
    list.ariaBusy = null;
    rows = [...rows.slice(0, start), ...found.rows];
    ticked = new Set(rows.filter((row) => ticked.has(row)));
    fill(total, count(found.total, "text"), query.value && by.value === "meaning" && ", the closest first");
    fill(end,
      !found.total && empty("No text matches", "Try other words, a search by meaning, or fewer filters."),
      rows.length < found.total && h("p.empty", null, h("button", { onclick: () => more() }, "Show more")));
    draw();
  }
  const search = attempt(() => fetchRows(0));
  const more = attempt(async () => {
    const start = rows.length;
    await fetchRows(start);
    list.children[start]?.querySelector("input").focus();
  });

  function draw() {
    fill(list, rows.map(item));
    drawTicked();
  }

  function drawTicked() {
    all.control.checked = rows.length > 0 && ticked.size === rows.length;
    all.control.indeterminate = ticked.size > 0 && ticked.size < rows.length;
    labelTicked.disabled = !ticked.size;
    fill(labelTicked, ticked.size ? `Label ${count(ticked.size, "text")}…` : "Tick texts to label them");
  }

  function item(row) {
    const onchange = (event) => (event.target.checked ? ticked.add(row) : ticked.delete(row), drawTicked());
    const guess = row.skipped ? ["Skipped"] : row.guess?.length === 0 ? ["None of these?"] : row.guess?.map((name) => `${name}?`);
    return h("li", null,
      h("div.grow", null, tick(h("div", null, h("span.prose", null, row.text), cells(row)), { checked: ticked.has(row), onchange })),
      h("button.quiet.answer", { onclick: () => ask([row]) }, h("span.unseen", null, `Change the label of row ${row.row}: `),
        row.labels ? chips(row.labels) : chips(guess ?? [row.reserved ? "Kept for spot checks" : "No label"], "guess")));
  }

  /** The list stays as it is afterwards, so that nobody loses their place in it. */
  function ask(chosen) {
    const [first] = chosen;
    const give = attempt(async (labels) => {
      const before = chosen.map(({ labels, skipped }) => ({ labels, skipped }));
      let isUndoing = false;
      await labelRows(chosen.map(({ row }) => row), labels, `Labelled ${count(chosen.length, "text")} as ${quoted(labels)}.`, () => {
        chosen.forEach((row, index) => Object.assign(row, isUndoing ? before[index] : { labels, skipped: false }));
        isUndoing = true;
        ticked.clear();
        box.close();
        draw();
        list.children[rows.indexOf(first)]?.querySelector("button").focus({ preventScroll: true });
      });
    });
    const picker = new Picker(give, h("button.push", { onclick: () => box.close() }, "Cancel"));
    const likely = first.labels ?? first.guess ?? [];
    picker.offer({ first: likely, highlighted: likely[0], ticked: state.status.multi_label ? first.labels ?? [] : [] });
    const box = dialog(chosen.length > 1 ? `Label ${count(chosen.length, "text")}` : `Label row ${first.row}`,
      chosen.length === 1 && h("p.prose.muted", null, first.text), picker.element);
  }

  return {
    element: h("div", null,
      intro("Rows", "Find a rare kind of text, label many at once, or correct one. A dashed label is only the model's guess."),
      h("div.controls", { role: "search" }, query, by, label, whose),
      h("div.card.list", null, h("div.controls", null, all, labelTicked), list, end)),
    enter: () => (drawTicked(), search()),
    update({ labels, none }) {
      const kept = label.value;
      drawLabels(labels.map(({ name }) => name), none.name);
      if (label.value !== kept && labels.some(({ name }) => name === kept)) label.value = kept;
    },
  };
}
