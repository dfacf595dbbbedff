// Download the file with its labels, and train a model on them.

import { count, drawer, fill, h, intro, number, percent, tick } from "./dom.js";
import { range } from "./progress.js";
import { attempt, get, post, Refusal, send, state, within } from "./server.js";

const FORMATS = { xlsx: "Excel", csv: "CSV", tsv: "TSV", jsonl: "JSON Lines", parquet: "Parquet" };
const KEPT_MS = 60_000; // The browser has saved a download by then.

/** Quotes a path for a shell, so that a command can be pasted as it is shown. */
const word = (path) => (/^[\w./][\w./-]*$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`);
const stat = (value, words) => h("div", null, h("b", null, number(value)), h("span", null, words));

/** A link alone would say nothing of a refusal, or of the wait. */
async function save(path, said) {
  fill(said, h("p.small", null, "Writing the file…"));
  try {
    const [blob, header] = await send(path, {}, async (got) => [await got.blob(), got.headers.get("content-disposition")]);
    const [, quotedName, encodedName] = header.match(/filename="(.*)"|filename\*=utf-8''(.*)/);
    const [href, download] = [URL.createObjectURL(blob), quotedName ?? decodeURIComponent(encodedName)];
    h("a", { href, download }).click();
    setTimeout(URL.revokeObjectURL, KEPT_MS, href);
    fill(said, /-table\.\w+$/.test(download) && h("p.note.warning", null,
      "That is a plain table under one header row. It has the corrected rows, but not the form of your own file."));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    fill(said, h("p.note.bad", null, `Nothing was downloaded. ${error.message}`));
  }
}

function downloads({ correctsFile, has_label_column }) {
  const [counts, about, links, said] = [h("div.stats"), h("span"), h("div"), h("div", { role: "status" })];
  const guesses = tick(about, { onchange: () => ((isChosen = true), update(state.status)) });
  const unmeasured = h("p.small", null, "The other rows stay blank. The model's guesses can fill them once five spot checks have measured it.");
  let formats;
  let isChosen = false;

  const link = (kind, path, words) => h(kind, {
    href: `api/${within(state.question, path)}`,
    onclick: (event) => (event.preventDefault(), save(path, said)),
  }, words);
  const drawCounts = drawer(counts, (...pairs) => pairs.map((pair) => pair && stat(...pair)));
  const drawLinks = drawer(links, ({ own, exact, guarded }, flags, wanted) => {
    const path = (format) => (correctsFile ? `corrected.${format}` : `export.${format}?guesses=${wanted}`);
    const first = (correctsFile && own) || exact;
    return [
      h("p.controls", null, link("a.button.primary", path(first), `Download as ${FORMATS[first]}`),
        Object.entries(FORMATS).map(([format, name]) => format !== first && link("a.button.quiet", path(format), name))),
      guarded > 0 && !(correctsFile && own) && h("p.small", null, `CSV and TSV would change ${count(guarded, "cell")}: one that starts with ` +
        "=, +, - or @ gets an apostrophe before it, so that no spreadsheet runs it."),
      flags.length > 0 && !(correctsFile && own) && h("p.note.warning", null, "Read the download without ",
        h("code", null, flags.map((name) => `--${name}`).join(" ")),
        ". It is a plain table under one header row, and the lines that were left out are not in it."),
      has_label_column && !correctsFile && h("p.small", null, "Or get ",
        link("a", `corrected.${own ?? exact}`, "your own file, with only its label cells changed"), "."),
    ];
  });

  function update({ rows, labelled_rows, blank_rows, form_flags, review, accuracy, baseline, machine, is_worth_guessing }) {
    const others = rows - labelled_rows - blank_rows;
    if (!isChosen || !accuracy) guesses.control.checked = is_worth_guessing;
    guesses.hidden = correctsFile || !others || !accuracy;
    unmeasured.hidden = correctsFile || !others || Boolean(accuracy || machine);
    const wanted = guesses.control.checked && !guesses.hidden;
    const theirs = machine && !wanted ? machine.rows_left : 0;
    if (accuracy) {
      fill(about, `Fill the other rows with the model's guesses${machine ? ", in place of the machine's answers" : ""}. ${percent(accuracy.value)} of them are right ` +
        `(between ${range(accuracy)}), where always giving the commonest answer scores ${percent(baseline)}.`);
    }
    if (correctsFile) drawCounts([review.changed, "corrected"], [review.kept, "kept"], [review.suspects - review.done, "still to review"]);
    else drawCounts([labelled_rows, "rows labelled by people"], theirs > 0 && [theirs, "left to the machine"],
      (others > theirs || !theirs) && [others - theirs, wanted ? "left to the model" : "left blank"], blank_rows > 0 && [blank_rows, "without a text"]);
    if (formats) drawLinks(formats, form_flags, wanted);
    else if (formats === null) enter();
  }
  const enter = attempt(async () => {
    formats = undefined;
    try {
      formats = await get("formats");
    } finally {
      formats ??= null; // It is asked for again with the next status.
    }
    update(state.status);
  });

  const element = h("section.card", null, h("h3", null, correctsFile ? "Get the corrected file" : "Get your file back"), counts,
    correctsFile
      ? h("p", null, "In its own format, it is your training file with only the corrected cells changed.")
      : state.status.questions
      ? h("p", null, "It has all of your columns, and each question's answers under its name, with who gave them. ",
        h("code", null, "drawn_at_random"), " marks the spot checks.")
      : h("p", null, "It has all of your columns and three more: ", h("code", null, "label"), "; ", h("code", null, "label_source"),
        ", which says who gave it; and ", h("code", null, "drawn_at_random"), ", which marks the spot checks. ",
        "A model's answers are also copied to ", h("code", null, "filled_label"), ", so that what you correct by hand is noticed."),
    guesses, unmeasured, links, said);
  return { element, enter, update };
}

/** The last model that was finished stays in view, whatever becomes of a later training. */
function outcome({ state, score, error, folder, labelled, is_current }, stop) {
  const age = labelled == null ? "It may be older than your labels."
    : `The labels have changed since it was trained, when there were ${number(labelled)}. Train again to use them.`;
  return [
    state === "running" && h("p.controls", null, h("progress.grow", { "aria-label": "Training" }), h("button", { onclick: stop }, "Stop")),
    state === "failed" && h("p.note.bad", null, `Training did not finish. ${error}`),
    folder && [
      is_current
        ? h("p.note.good", null, `${state === "done" ? "The model is trained" : "The earlier model is still here"}. Its ${score}.`)
        : h("p.note.warning", null, `An earlier model is here. Its ${score}. ${age}`),
      h("p", null, h("a.button", { href: "api/training/report", target: "_blank" }, "Open its report")),
      h("p.small", null, "To use it on new texts:"),
      h("pre.log", null, `spebert predict --model_dir=${word(folder)} --input_file=NEW.csv`),
    ],
  ];
}

export function finishView() {
  const { review, has_label_column, project_dir } = state.status;
  const correctsFile = Boolean(review) && has_label_column; // Else the run was trained on this project.
  const files = downloads({ correctsFile, has_label_column });
  const buttons = h("p.controls");
  const result = h("div", { role: "status" });
  const elapsed = h("summary");
  const lines = h("pre.log");
  const log = h("details", { hidden: true }, elapsed, lines);
  const stop = attempt(() => post("training/stop").then(watch));
  const drawResult = drawer(result, (training) => outcome(training, stop));
  const start = attempt(async (fine_tune) => {
    await post("training/start", { fine_tune });
    log.open = true;
    await watch();
  });
  const drawButtons = drawer(buttons, (disabled, canFineTune) => [
    h("button.primary", { disabled, onclick: () => start(false) }, "Train in seconds"),
    canFineTune && h("button", { disabled, onclick: () => start(true) }, "Fine-tune, for a few minutes"),
  ]);

  const watch = attempt(async () => {
    const { log: said = [], seconds, ...training } = await get("training");
    drawButtons(training.state === "running" || !state.status.labelled, training.can_fine_tune);
    drawResult(training);
    log.hidden = !said.length && training.state !== "running";
    if (training.state === "done" && elapsed.textContent.startsWith("Training for")) log.open = false;
    fill(elapsed, training.state === "running" ? `Training for ${count(seconds, "second")}` : "What training said");
    fill(lines, said.join("\n") || "Starting…");
    lines.scrollTop = lines.scrollHeight;
  });

  const training = !correctsFile && h("section.card", null,
    h("h3", null, "Train a model to keep"),
    h("p", null, `It learns from your labels${state.status.machine ? " and the machine's" : ""}, and is scored on the spot checks. ` +
      "Fine-tuning takes longer, and is often more accurate."),
    buttons, result, log);
  return {
    element: h("div", null,
      intro("Finish", ["Every label is already saved, in ", h("code", null, project_dir),
        ". Your own file has not been changed, and you can come back to this at any time."]),
      h(correctsFile ? "div" : "div.columns.even", null, files.element, training)),
    enter: files.enter,
    update(status) {
      files.update(status);
      if (training) watch();
    },
  };
}
