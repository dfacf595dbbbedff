// The list of texts: search it, filter it, label many at once, or correct one.

import { cells, chips, count, dialog, drawer, empty, fill, h, intro, number, quoted, tick } from "./dom.js";
import { Picker } from "./picker.js";
import { attempt, follower, keyOf, post, state, write } from "./server.js";

const TYPING_PAUSE_MS = 200;
const option = (value, words) => h("option", { value }, words);
const namesOf = (labels) => quoted(labels.map(({ name }) => name));

export function rowsView() {
  const ticked = new Map(); // By key. Ticks outlast a search, so that a rare kind can be gathered.
  let items = [];
  let filters, timer, picker;
  let inDialog = [];
  let latest = 0;
  let isLost = false;

  const select = (name, ...options) => h("select", { "aria-label": name, onchange: () => search() }, options);
  const query = h("input.grow", {
    type: "search", "aria-label": "Search the texts", placeholder: "Search the texts", maxlength: 1000,
    oninput() {
      list.ariaBusy = "true";
      clearTimeout(timer);
      timer = setTimeout(search, TYPING_PAUSE_MS);
    },
  });
  const by = select("How to search", option("words", "By words"), option("meaning", "By meaning"));
  const label = select("Label");
  const whose = select("Who labelled it", option("", "All texts"), option("person", "Labelled by a person"),
    option("model", "Not labelled yet"), option("skipped", "Skipped"));
  const total = h("span", { role: "status" }, "Loading…");
  const all = tick(total, {
    "aria-label": "Select every text that is listed",
    onchange: (event) => setTicked(items.map(({ row }) => row), event.target.checked),
  });
  const untick = h("button.quiet", { onclick: () => setTicked([...ticked.values()], false) });
  const labelTicked = h("button.primary.push", { onclick: () => ask([...ticked.values()]) });
  const list = h("ul.plain");
  const end = h("div");
  const drawLabels = drawer(label, (names, none) => [
    option("", "Any label"), names.map((name) => option(name, name)), option(none, "None of these"),
  ]);

  // A row stays listed when it no longer matches, so that nobody loses their place.
  const known = () => [...new Set([...items.map(({ row }) => row), ...ticked.values(), ...inDialog])];
  const follow = follower(known, (changes) => {
    for (const [row, now] of changes) Object.assign(row, now ?? { isGone: true }, now && { isGone: false });
    setTicked(known().filter((row) => row.isGone), false);
  }, { withGuesses: true });

  async function fetchRows(kept) {
    const own = ++latest;
    list.ariaBusy = "true";
    isLost = false;
    const found = await post("rows", { ...filters, shown: kept.map(({ row }) => row.seen) }).catch((error) => {
      isLost = error.isTrouble;
      throw error;
    });
    if (own !== latest) return;
    list.ariaBusy = null;
    items = [...kept, ...found.rows.map((row) => item(Object.assign(ticked.get(keyOf(row)) ?? {}, row)))];
    fill(list, items.map(({ element }) => element));
    fill(total, count(found.total, "text"), " found", filters.query && filters.by === "meaning" && ", the closest first");
    fill(end,
      !items.length && empty("No text matches", "Try other words, a search by meaning, or fewer filters."),
      found.more && h("p.empty", null, h("button", { onclick: () => more() }, "Show more")));
    draw();
    follow.again();
  }
  const search = attempt(() => {
    filters = { query: query.value, by: by.value, label: label.value, state: whose.value };
    return fetchRows([]);
  });
  const more = attempt(async () => {
    if (list.ariaBusy) return;
    const start = items.length;
    await fetchRows(items);
    list.children[start]?.querySelector("input").focus();
  });

  function setTicked(rows, isTicked) {
    for (const row of rows) isTicked && !row.isGone ? ticked.set(keyOf(row), row) : ticked.delete(keyOf(row));
    draw();
  }

  function draw() {
    for (const own of items) own.draw();
    const listed = items.filter(({ row }) => ticked.has(keyOf(row))).length;
    all.control.checked = listed > 0 && listed === items.length;
    all.control.indeterminate = listed > 0 && listed < items.length;
    labelTicked.disabled = untick.hidden = !ticked.size;
    fill(untick, "Untick all", ticked.size > listed && `, with ${number(ticked.size - listed)} not listed here`);
    fill(labelTicked, ticked.size ? `Label ${count(ticked.size, "text")}…` : "Tick texts to label them");
  }

  function item(row) {
    const place = h("div");
    const box = tick(h("div", null, h("span.prose", null, row.text), place), {
      onchange: (event) => setTicked([row], event.target.checked),
    });
    const button = h("button.quiet.answer", { onclick: () => ask([row]) });
    const drawCells = drawer(place, cells);
    const drawAnswer = drawer(button, answer);
    return {
      row,
      element: h("li", null, h("div.grow", null, box), button),
      draw() {
        box.control.checked = ticked.has(keyOf(row));
        box.control.disabled = button.disabled = Boolean(row.isGone);
        drawCells({ row: row.row, copies: row.copies, columns: row.columns });
        drawAnswer(row);
      },
    };
  }

  /** What is sent names the labels that the dialog showed, whatever has become of them since. */
  function ask(rows) {
    let seen;
    const send = attempt(async (route, body, words) => {
      own.isReady = false;
      try {
        await write(route, { seen, ...body }, words, follow.again);
        setTicked(rows.length > 1 || ticked.size === 1 ? rows : [], false);
        box.close();
      } catch (error) {
        if (error.isStale) offer();
        throw error;
      } finally {
        own.isReady = true;
      }
    });
    function give(labels, changes) {
      if (!changes) return send("labels", { labels }, (saved) => `Labelled ${count(saved.texts, "text")} as ${quoted(saved.labels)}.`);
      const { add, drop } = changes;
      const done = [add.length && `added ${namesOf(add)}`, drop.length && `took off ${namesOf(drop)}`].filter(Boolean);
      return send("amend", changes, (saved) => `Changed ${count(saved.texts, "text")}: ${done.join(", and ")}.`);
    }
    const takeOff = h("button", {
      onclick: () => own.mayAct() && send("clear", {}, (saved) => `Left ${count(saved.texts, "text")} without a label.`),
    });
    const title = h("span");
    const about = h("p");

    function offer() {
      const kept = rows.filter((row) => !row.isGone);
      if (!kept.length) return box.close();
      const labelled = kept.filter((row) => row.labels);
      const some = [...new Set(labelled.flatMap((row) => row.labels))];
      const shared = some.filter((name) => kept.every((row) => row.labels?.includes(name)));
      const likely = kept.length > 1 || labelled.length ? some : kept[0].guess ?? [];
      const isMulti = state.status.multi_label;
      seen = kept.map((row) => row.seen);
      own.offer({
        first: likely, ticked: shared, mixed: some.filter((name) => !shared.includes(name)),
        highlighted: kept.length === 1 && !(isMulti && labelled.length) ? likely[0] : null,
      });
      fill(title, kept.length > 1 ? `Label ${count(kept.length, "text")}` : `Label row ${number(kept[0].row)}`);
      fill(about, labelled.length > 0 && (kept.length === 1
        ? ["It has ", chips(kept[0].labels)]
        : `${number(labelled.length)} of them ${labelled.length === 1 ? "is" : "are"} labelled already. ${isMulti
          ? "They keep the labels that you do not untick." : "Your choice replaces that."}`));
      fill(takeOff, isMulti ? "Take all labels off" : "Take the label off");
      takeOff.hidden = !labelled.length;
    }

    const own = new Picker(give, [takeOff, h("button.push", { onclick: () => box.close() }, "Cancel")], { inDialog: true });
    const box = dialog(title, rows.length === 1 && h("p.prose.muted", null, rows[0].text), about, own.element);
    [inDialog, picker] = [rows, own];
    offer();
  }

  return {
    element: h("div", null,
      intro("Rows", "Find a rare kind of text, label many at once, or correct one. A dashed label is only the model's guess."),
      h("div.controls", { role: "search" }, query, by, label, whose),
      h("div.card.list", null, h("div.controls", null, all, untick, labelTicked), list, end)),
    enter: () => (draw(), search()),
    update({ labels, none }) {
      const kept = label.value;
      drawLabels(labels.map(({ name }) => name), none.name);
      if ([...label.options].some(({ value }) => value === kept)) label.value = kept;
      if (isLost || label.value !== kept) search();
      picker?.update();
      follow();
    },
  };
}

function answer({ row, labels, guess, skipped, reserved, isGone }) {
  const guessed = guess && (guess.length ? guess : ["None of these"]).map((name) => `${name}?`);
  const open = skipped ? ["Skipped"] : guessed ?? [reserved ? "Kept for spot checks" : "No label"];
  return [
    h("span.unseen", null, `Change the label of row ${row}: `),
    isGone ? chips(["No longer in the file"], "guess") : labels ? chips(labels) : chips(open, "guess"),
  ];
}
