// Download the file with its labels, and train a model on them.

import { count, drawer, fill, h, intro, number } from "./dom.js";
import { attempt, get, post, state } from "./server.js";

const FORMATS = { xlsx: "Excel", csv: "CSV", tsv: "TSV", jsonl: "JSON Lines", parquet: "Parquet" };

/** Quotes a path for a shell, so that a command can be pasted as it is shown. */
const word = (path) => (/^[\w./][\w./-]*$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`);
const stat = (value, words) => h("div", null, h("b", null, number(value)), h("span", null, words));

function links(route, file) {
  const ending = file.split(".").pop().toLowerCase();
  const own = Object.hasOwn(FORMATS, ending) ? ending : "csv";
  const link = (kind, format, words) => h(kind, { href: `api/${route}.${format}`, download: true }, words);
  return [
    h("p.controls", null, link("a.button.primary", own, `Download as ${FORMATS[own]}`),
      Object.entries(FORMATS).map(([format, name]) => format !== own && link("a.button.quiet", format, name))),
    h("p.small", null, "In CSV and TSV, a text that starts with =, +, - or @ gets an apostrophe before it, " +
      "so that no spreadsheet runs it. The other formats change no text."),
  ];
}

function download({ file, rows, labelled_rows, blank_rows, form_flags, isReading, review }) {
  const flags = form_flags.length > 0 && h("p.note.warning", null, "Read the download without ",
    h("code", null, form_flags.map((name) => `--${name}`).join(" ")),
    ". It is a plain table under one header row, and the lines that were left out are not in it.");
  if (review) {
    return [
      h("h3", null, "Get the corrected file"),
      h("div.stats", null, stat(review.changed, "corrected"), stat(review.done - review.changed, "kept"),
        stat(review.suspects - review.done, "still to review")),
      h("p", null, "It has the rows of your training file under one header row, with the corrected labels."),
      flags,
      links("corrected", file),
    ];
  }
  return [
    h("h3", null, "Get your file back"),
    h("div.stats", null, stat(labelled_rows, "rows labelled by people"),
      stat(rows - labelled_rows - blank_rows, "left to the model"), blank_rows > 0 && stat(blank_rows, "without a text")),
    h("p", null, "It has all of your columns and two more: ", h("code", null, "label"), ", and ",
      h("code", null, "label_source"), ", which says whether a person or the model gave it."),
    isReading && h("p.note.warning", null, "The model is still reading the file. Rows that it has not reached will have no label."),
    flags,
    links("export", file),
  ];
}

function outcome({ state, score, error, folder }, stop) {
  if (state === "running") {
    return h("p.controls", null, h("progress.grow", { "aria-label": "Training" }), h("button", { onclick: stop }, "Stop"));
  }
  if (state === "failed") return h("p.note.bad", null, `Training did not finish. ${error}`);
  return state === "done" && [
    h("p.note.good", null, `The model is ready. Its ${score}.`),
    h("p", null, h("a.button", { href: "api/training/report", target: "_blank" }, "Open its report")),
    h("p.small", null, "To use it on new texts:"),
    h("pre.log", null, `spebert predict --model_dir=${word(folder)} --input_file=NEW.csv`),
  ];
}

export function finishView() {
  const { review, has_label_column, project_dir } = state.status;
  const correctsFile = review && has_label_column; // Else the run was trained on this project.
  const files = h("section.card");
  const buttons = h("p.controls");
  const result = h("div", { role: "status" });
  const elapsed = h("summary");
  const lines = h("pre.log");
  const log = h("details", { hidden: true }, elapsed, lines);
  const drawFiles = drawer(files, download);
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
    h("p", null, "It learns from your labels, and is scored and calibrated on the spot checks. " +
      "Fine-tuning takes longer, and is often more accurate."),
    buttons, result, log);
  return {
    element: h("div", null,
      intro("Finish", ["Every label is already saved, in ", h("code", null, project_dir),
        ". Your own file has not been changed, and you can come back to this at any time."]),
      h(correctsFile ? "div" : "div.columns.even", null, files, training)),
    update({ file, rows, labelled_rows, blank_rows, form_flags, embedded, review }) {
      drawFiles({ file, rows, labelled_rows, blank_rows, form_flags, isReading: embedded < rows, review: correctsFile && review });
      if (training) watch();
    },
  };
}
