// One text at a time: the view in which people spend their hour. It serves for a review too.

import { cells, chips, count, drawer, empty, fill, h, number, quoted, tick, toast } from "./dom.js";
import { explainer } from "./evidence.js";
import { Picker } from "./picker.js";
import { accuracySummary } from "./progress.js";
import { attempt, get, post, refresh, state, tab } from "./server.js";

const LONG_TEXT = 280;
const RECENT_SHOWN = 4;
const MOST_REMEMBERED = 100;

export function questionView() {
  const isReview = Boolean(state.status.review);
  const memory = `recent ${state.status.project_dir} ${isReview}`;
  const recent = JSON.parse(sessionStorage.getItem(memory)) ?? []; // This tab's, the latest last.
  let question;
  let isBusy = false;
  let drawnLabels;

  /** A key that comes while the next text is on its way is dropped, not given to that text. */
  const step = (act) => attempt(async (...values) => {
    if (isBusy) return;
    isBusy = true;
    element.ariaBusy = "true";
    try {
      await act(...values);
      sessionStorage.setItem(memory, JSON.stringify(recent.slice(-MOST_REMEMBERED)));
      question = null; // If the next text does not come, this one must not be answered twice.
      question = await get("next", { tab, random: onlyRandom.control.checked });
      draw();
    } finally {
      isBusy = false;
      element.ariaBusy = null;
    }
    refresh();
  });
  const load = step(() => {});
  const decide = step(async (labels) => {
    if (!question?.row) return;
    const { row, text } = question;
    const { action } = await (labels ? post("labels", { row, labels }) : post("skip", { row }));
    recent.push({ action, text: text.slice(0, 200), labels: labels ?? question.labels });
  });
  const undo = step(async () => {
    const last = recent.at(-1);
    if (!last) return toast("This tab has nothing to undo. You can change any label under Rows.");
    await post("undo", { action: last.action, tab });
    recent.pop();
    toast(last.labels ? `Took back ${quoted(last.labels)}.` : "Took back the skip.");
  });

  const keyed = (key, words, onclick) => h("button", { onclick }, h("kbd", null, key), words);
  const picker = new Picker(decide, keyed("→", isReview ? "Keep the label" : "Skip", () => decide(null)),
    h("span.push"), keyed("←", "Undo", undo));
  const card = h("section.card.question", { "aria-label": "The text" },
    h("p.muted", null, "Loading…"));
  const spoken = h("p.unseen", { role: "status" }); // The focus stays in the picker, so it is read out.
  const pickerCard = h("section.card", { "aria-label": "Its label" }, picker.element);
  const summary = h("section.card");
  const history = h("section.card", { hidden: true });
  const similar = h("section.card", { hidden: true });
  const explain = explainer(card, (rows) => {
    similar.hidden = isReview || !rows.length;
    fill(similar, similar.hidden ? [] : neighbours(rows));
  });
  const multi = tick("A text can have several labels", {
    onchange: attempt((event) => post("settings", { multi_label: event.target.checked }).finally(refresh).then(focus)),
  });
  const fixed = tick("Keep each label on the same digit", {
    checked: localStorage.fixedOrder === "true",
    onchange: (event) => ((localStorage.fixedOrder = event.target.checked), draw()),
  });
  const onlyRandom = tick("Ask only spot checks from now on", { onchange: focus });
  const switches = h("div.small", null, multi, fixed, !isReview && onlyRandom);
  const element = h("div.columns", null,
    h("div", null, card, spoken, pickerCard, similar),
    h("aside", null, summary, history, switches));
  const drawSummary = drawer(summary, accuracySummary);

  function focus() {
    card.querySelector("a")?.focus(); // It has one only when no text is left.
    if (matchMedia("(hover: hover), (pointer: none)").matches) picker.input.focus({ preventScroll: true });
  }

  function draw() {
    if (!question) return;
    card.classList.toggle("warning", Boolean(question.random));
    pickerCard.hidden = switches.hidden = !question.row;
    fill(card, question.row ? shown(question) : finished(state.status, undo));
    fill(spoken, question.row ? `${question.random ? "Spot check. " : ""}${question.text}` : "No text is left.");
    explain(question);
    if (question.row) picker.offer(offered(question, fixed.control.checked));
    if (isReview) fill(summary, neighbours(question.neighbours ?? []));
    summary.hidden = isReview && !question.row;
    history.hidden = isReview || !recent.length;
    fill(history, h("h2.eyebrow", null, "Just now"), h("ul.plain.recent", null,
      recent.slice(-RECENT_SHOWN).reverse().map(({ text, labels }) => h("li", null,
        h("p", { dir: "auto" }, text), labels ? chips(labels) : chips(["Skipped"], "guess")))));
    focus();
  }

  // The keys work wherever the focus is, but for the ones that the focused control needs.
  addEventListener("keydown", (event) => {
    if (!element.isConnected || event.altKey || event.isComposing) return;
    const isCommand = event.ctrlKey || event.metaKey;
    const act = isCommand ? { z: undo }[event.key] : { ArrowLeft: undo, ArrowRight: () => decide(null) }[event.key];
    if (act && !picker.input.value) {
      event.preventDefault();
      if (!event.repeat) act();
    } else if (event.target !== picker.input && !isCommand && question?.row) {
      if (/^\S$/.test(event.key) || (event.key === "Enter" && event.target === document.body)) {
        picker.input.focus();
        picker.press(event);
      }
    }
  });

  return {
    element,
    enter: load,
    update(status) {
      multi.control.checked = status.multi_label;
      if (!isReview) drawSummary(status.accuracy, status.curve, status.sample);
      const labels = JSON.stringify([status.multi_label, status.labels.map((l) => [l.name, l.description])]);
      if (labels !== drawnLabels) picker.draw();
      drawnLabels = labels;
    },
  };
}

function shown(question) {
  const { text, random, labels, suggested } = question;
  const title = suggested ? "Is this label right?" : random ? "Spot check: drawn at random, with no suggestion" : "Which label fits?";
  return [
    h("h2.eyebrow", null, title),
    h(text.length > LONG_TEXT ? "p.text.prose.long" : "p.text.prose", { dir: "auto" }, text),
    suggested && h("p", null, "It has ", chips(labels ?? [], "warning"), " and the model suggests ", chips(suggested)),
    h("p.small.why"),
    cells(question),
  ];
}

function offered({ suggestions, probabilities, labels, suggested }, keepsOrder) {
  const notes = [...(suggested ?? []).map((name) => [name, "the model's suggestion"]),
    ...(labels ?? []).map((name) => [name, "its label now"])];
  return {
    first: keepsOrder ? [] : suggestions,
    chances: new Map(suggestions.map((name, index) => [name, probabilities[index]])),
    notes: new Map(notes),
    ticked: state.status.multi_label ? labels ?? [] : [],
    highlighted: suggestions[0],
  };
}

function neighbours(rows) {
  return [
    h("h2.eyebrow", null, "The most similar texts"),
    h("ul.plain.neighbours", null, rows.map(({ row, text, labels }) => h("li", null,
      h("p.prose", null, text.slice(0, 400)), chips(labels ?? []), h("span.muted", null, `row ${number(row)}`)))),
  ];
}

function finished({ review }, undo) {
  const controls = [h("a.button.primary", { href: "#finish" }, "Finish"), h("button", { onclick: undo }, "Undo")];
  if (!review) {
    return empty("No text is left to ask about",
      "Each one is labelled, skipped, or open in another tab. Rows lists the ones that you skipped.", controls);
  }
  return review.suspects
    ? empty("That was the last suspect", `You have been through ${count(review.suspects, "text")}.`, controls)
    : empty("No label looks wrong", "The run found no suspects. You can still correct a label under Rows.", controls[0]);
}
