// One text at a time: the view in which people spend their hour. It serves for a review too.

import { cells, chips, count, drawer, empty, fill, h, number, quoted, tick, toast } from "./dom.js";
import { explainer } from "./evidence.js";
import { Picker } from "./picker.js";
import { accuracySummary, measured } from "./progress.js";
import { attempt, follower, get, post, refresh, Refusal, state, tab, take, within } from "./server.js";

const LONG_TEXT = 280;
const RECENT_SHOWN = 4;
const MOST_REMEMBERED = 100;
const READING_MS = 250; // Nobody reads a text sooner, so a key by then was meant for the one before.

export function questionView() {
  const isReview = Boolean(state.status.review);
  const memory = `decisions ${state.status.project_dir} ${isReview}`;
  const recent = JSON.parse(sessionStorage.getItem(memory)) ?? []; // This tab's, the latest last.
  let question, readyTimer;
  let undone; // Of several questions, the one whose answer has just been taken back.
  let steps = Promise.resolve();
  let waiting = 0;
  let finishedAt; // The store's version when no text was left.

  function setReady(isReady) {
    picker.isReady = isReady;
    element.ariaBusy = isReady ? null : "true";
  }

  /** Acts, and shows the next text. Only the person's own act ever replaces a text. */
  const step = (act) => (...values) => {
    waiting++;
    clearTimeout(readyTimer);
    setReady(false);
    const run = attempt(async () => {
      let result;
      try {
        fill(notice);
        try {
          result = await act(...values);
        } catch (error) {
          if (!(error instanceof Refusal) || error.isTrouble) throw error;
          fill(notice, h("p.note.bad", null, error.message));
          if (!error.isStale) return;
          await refresh();
        }
        sessionStorage.setItem(memory, JSON.stringify(recent.slice(-MOST_REMEMBERED)));
        question = null; // If the next text does not come, this one must not be answered twice.
        finishedAt = state.status.version;
        const asking = { tab, random: onlyRandom.control.checked, check: checking.control.checked };
        const next = await get(state.status.questions ? "turn" : "next", undone == null ? asking : { ...asking, undone });
        if (next.status) take(next.status);
        finishedAt = next.status?.version ?? finishedAt;
        [question, undone] = [next, null];
        draw();
        refresh();
        return result;
      } finally {
        if (!--waiting && question) readyTimer = setTimeout(setReady, READING_MS, true);
      }
    });
    return (steps = steps.then(run, run));
  };
  const load = step(() => {});
  const undo = step(async () => {
    const last = recent.at(-1);
    if (!last) return toast("This tab has nothing to undo. You can change any label under Rows.");
    try {
      await post(within(last.question, "undo"), { action: last.action, seen: last.seen, tab });
      undone = last.question;
    } catch (error) {
      if (error.isStale) recent.pop();
      throw error;
    }
    recent.pop();
    toast(`Took back ${last.given ? quoted(last.given) : "the skip"}.`);
  });
  const decide = step(async ({ seen, text }, labels) => {
    const saved = await (labels ? post("labels", { seen: [seen], labels }) : post("skip", { seen }));
    const given = labels && saved.labels;
    recent.push({ question: state.question, action: saved.action, seen: saved.seen, text: text.slice(0, 200), given, labels: saved.labels, skipped: !labels });
    if (labels?.some(({ id }) => !id)) await refresh(); // For the new label.
    return undo;
  });
  const skip = () => question?.row && picker.mayAct() && decide(question, null);

  const keyed = (key, words, onclick) => h("button", { onclick }, h("kbd", null, key), words);
  const picker = new Picker((labels) => question?.row && decide(question, labels),
    [keyed("→", isReview ? "Keep the label" : "Skip", skip), h("span.push"), keyed("←", "Undo", () => undo())]);
  const card = h("section.card.question", { "aria-label": "The text" },
    h("p.muted", null, "Loading…"));
  const spoken = h("p.unseen", { role: "status" }); // The focus stays in the picker, so it is read out.
  const asked = h("ol.plain.asked", { "aria-label": "Questions", hidden: !state.status.questions });
  const pickerCard = h("section.card", { "aria-label": "Its label" }, asked, picker.element);
  const notice = h("div.notice", { "aria-live": "assertive" });
  const changed = h("div.notice", { "aria-live": "polite" });
  const summary = h("section.card");
  const history = h("section.card", { hidden: true });
  const similar = h("section.card", { hidden: true });
  const explain = explainer(card, (rows) => {
    similar.hidden = isReview || !rows.length;
    fill(similar, similar.hidden ? [] : neighbours(rows));
  });
  const multi = tick("A text can have several labels", {
    onchange: attempt(async (event) => {
      await post("settings", { multi_label: event.target.checked }).finally(refresh);
      offer();
    }),
  });
  const fixed = tick("Keep each label on the same digit", {
    checked: localStorage.fixedOrder === "true",
    onchange: (event) => ((localStorage.fixedOrder = event.target.checked), offer()),
  });
  const onlyRandom = tick("Ask only spot checks from now on", { onchange: focus });
  const checking = tick("Spot-check the file's own labels first", { onchange: focus });
  const switches = h("div.small", null, multi, fixed, !isReview && [onlyRandom, checking]);
  const element = h("div.columns", null,
    h("div", null, card, spoken, pickerCard, notice, changed, similar),
    h("aside", null, summary, history, switches));
  const drawSummary = drawer(summary, accuracySummary);

  const follow = follower(() => [...recent.slice(-RECENT_SHOWN).filter((own) => own.question === state.question), ...(question?.row ? [question] : [])], (changes) => {
    for (const [own, now] of changes) {
      if (own === question && !waiting) drawChange(now);
      else if (now && own.action) Object.assign(own, { labels: now.labels, skipped: now.skipped });
    }
    drawHistory();
  });

  /** The text stays, or a key that is on its way would go to another. */
  function drawChange(now) {
    const before = card.querySelector(".cells");
    if (now && !isReview && !before.isEqualNode(cells(now))) before.replaceWith(cells(now));
    const words = !now ? "This text is no longer in the file."
      : now.seen !== question.seen && `This text has been changed elsewhere, and now has ${now.labels ? quoted(now.labels) : "no label"}.`;
    fill(changed, words && h("p.note.warning", null, words, " ", h("button", { onclick: () => load() }, "Go on")));
  }

  function drawHistory() {
    history.hidden = isReview || !recent.length;
    fill(history, h("h2.eyebrow", null, "Just now"), h("ul.plain.recent", null,
      recent.slice(-RECENT_SHOWN).reverse().map(({ text, labels, skipped }) => h("li", null,
        h("p", { dir: "auto" }, text), labels ? chips(labels) : chips([skipped ? "Skipped" : "No label"], "guess")))));
  }

  function focus() {
    card.querySelector("a")?.focus(); // It has one only when no text is left.
    if (matchMedia("(hover: hover), (pointer: none)").matches) picker.input.focus({ preventScroll: true });
  }

  function offer() {
    if (question?.row) picker.offer(offered(question, fixed.control.checked));
    focus();
  }

  function draw() {
    card.classList.toggle("warning", Boolean(question.random));
    pickerCard.hidden = switches.hidden = !question.row;
    const check = () => ((checking.control.checked = true), load());
    fill(card, question.row ? shown(question) : finished(state.status, () => undo(), check));
    fill(spoken, question.row ? `${question.random ? "Spot check. " : ""}${state.status.questions?.[state.question].concat(": ") ?? ""}${question.text}` : "No text is left.");
    fill(asked, state.status.questions?.map((name, index) => h("li", { "aria-current": index === state.question && "step", dir: "auto" }, name)));
    fill(changed);
    if (!question.row) picker.input.value = "";
    explain(question);
    if (isReview) fill(summary, neighbours(question.neighbours ?? []));
    summary.hidden = isReview && !question.row;
    drawHistory();
    offer();
  }

  // The keys work wherever the focus is, but for the ones that the focused control needs.
  addEventListener("keydown", (event) => {
    if (!element.offsetParent || event.altKey || event.isComposing || document.querySelector("dialog[open]")) return;
    const isCommand = event.ctrlKey || event.metaKey;
    const act = isCommand ? { z: undo }[event.key] : { ArrowLeft: undo, ArrowRight: skip }[event.key];
    if (act && !picker.input.value) {
      event.preventDefault();
      if (!event.repeat) act();
    } else if (event.target !== picker.input && !isCommand && !pickerCard.hidden) {
      if (/^\S$/u.test(event.key) || (event.key === "Enter" && event.target === document.body)) {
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
      checking.hidden = !status.can_check;
      if (!isReview) drawSummary(measured(status));
      picker.update();
      follow();
      const mayHaveMore = question === null || (question && !question.row && finishedAt !== status.version);
      if (mayHaveMore && !waiting) load();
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
    ticked: labels ?? [],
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

function finished({ review, can_check }, undo, check) {
  const controls = [h("a.button.primary", { href: "#finish" }, "Finish"), h("button", { onclick: undo }, "Undo")];
  if (!review) {
    return empty("No text is left to ask about",
      "Each one is labelled, skipped, or open in another tab. Rows lists the ones that you skipped.", controls,
      can_check && h("button", { onclick: check }, "Spot-check the file's own labels"));
  }
  return review.suspects
    ? empty("That was the last suspect", `You have been through ${count(review.suspects, "text")}.`, controls)
    : empty("No label looks wrong", "The run found no suspects. You can still correct a label under Rows.", controls[0]);
}
