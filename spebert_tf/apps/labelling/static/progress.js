// What the spot checks say: accuracy, its curve, and how much the model could label alone.

import { count, drawer, empty, h, intro, meter, number, percent } from "./dom.js";

// By the stage, which goes by the bars of the training report.
const ADVICE = {
  unclear: ["warning", "Keep going. The model is not yet clearly better than that."],
  better: ["warning", "Keep going. The model is clearly better than that, but the spot checks do not yet show that it works well."],
  errs: ["warning", "The model still makes many errors. More labels help while the curve under Progress rises. Fine-tuning, under Finish, may help too."],
  good: ["good", "The model works well. You could stop here, if the low end is enough for you."],
};

/** The part of a status that the figures go by. */
export const measured = ({ accuracy, baseline, stage, file_accuracy, machine, sample }) =>
  ({ accuracy, baseline, stage, file_accuracy, machine, sample });

export const range = ({ low, high }) => `${Math.floor(100 * low)}% and ${Math.ceil(100 * high)}%`;

export function accuracySummary({ accuracy, baseline, stage, file_accuracy, machine, sample }) {
  const title = h("h2.eyebrow", null, "The model's accuracy");
  const ofFile = file_accuracy && [
    h("h2.eyebrow", null, "The file's own labels"),
    h("p.small", null, `You agreed with ${percent(file_accuracy.value)} of those that you checked. ` +
      `For all of them, that is between ${range(file_accuracy)}.`),
  ];
  if (!accuracy) {
    return [title, h("p.small", null,
      `Every ${machine ? "second" : "fifth"} text is a spot check, which the model never learns from. Its accuracy shows here after five of them.`),
    meter(Math.min(sample.answered / 5, 1)), ofFile];
  }
  const { value, low, high } = accuracy;
  const [tone, words] = ADVICE[stage];
  return [
    title,
    h("p.figure", null, percent(value)),
    h("span.meter.interval", { "aria-hidden": "true" },
      h("span", { style: { left: percent(low), width: percent(high - low) } }),
      h("span", { style: { left: percent(value) } })),
    h("p.small", null, `Between ${range(accuracy)}, with 95% confidence whenever you stop, from ${count(sample.answered, "spot check")}. ` +
      `Always giving the commonest answer scores ${percent(baseline)}.`),
    h(`p.note.${tone}`, null, words),
    machine && machineSummary(machine),
    ofFile,
  ];
}

const machineSummary = ({ accuracy, checked, unanswered }) => [
  h("h2.eyebrow", null, "The machine's accuracy"),
  accuracy && [
    h("p.figure", null, percent(accuracy.value)),
    h("p.small", null, `Between ${range(accuracy)}, from the ${count(checked, "spot check")} that it answered.`),
  ],
  unanswered > checked && h("p.small", null, `It has no answer for ${count(unanswered, "spot check")}. To get those, run `,
    h("code", null, "spebert ask"), " on the download."),
];

function chart(curve) {
  const [width, height, left, bottom] = [480, 270, 42, 44];
  const most = Math.max(curve.at(-1).labelled, 1);
  const x = (labelled) => left + (labelled / most) * (width - left - 18);
  const y = (share) => 10 + (1 - share) * (height - bottom - 10);
  const path = (points, key) => points.map((point) => `${x(point.labelled)},${y(point[key])}`).join(" ");
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(most / 5, 1)));
  const gap = [1, 2, 5, 10].map((n) => n * magnitude).find((n) => most / n <= 6);
  const spoken = curve.map((point) => `${percent(point.value)} at ${count(point.labelled, "label")}`).join(", ");
  return h("svg.chart", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `Accuracy was ${spoken}.` },
    [0, 0.25, 0.5, 0.75, 1].map((share) => [
      h("line.rule", { x1: left, x2: x(most), y1: y(share), y2: y(share) }),
      h("text", { x: left - 6, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
    ]),
    Array.from({ length: Math.floor(most / gap) + 1 }, (_, n) =>
      h("text", { x: x(n * gap), y: y(0) + 18, "text-anchor": "middle" }, number(n * gap))),
    h("text", { x: x(most / 2), y: height - 6, "text-anchor": "middle" }, "Labels given"),
    h("polygon.band", { points: `${path(curve, "high")} ${path(curve.toReversed(), "low")}` }),
    h("polyline.curve", { points: path(curve, "value") }),
    curve.map((point) => h("circle.point", { cx: x(point.labelled), cy: y(point.value), r: 3.5 })));
}

function shares(acceptance, sample) {
  const reason = (needed) => (sample.answered < needed ? `Needs ${number(needed)} spot checks or more` : "Not yet");
  return h("table.shares", null,
    h("thead", null, h("tr", null, h("th", null, "If it must be right"), h("th", { colspan: 2 }, "It can label"))),
    h("tbody", null, acceptance.map(({ precision, share, rows_needed }) => h("tr", null,
      h("td", null, `${percent(precision)} of the time`),
      share
        ? [h("td", null, `${percent(share)} of the file`), h("td", null, meter(share))]
        : h("td.muted", { colspan: 2 }, reason(rows_needed))))));
}

function confusions(pairs) {
  return [h("h2.eyebrow", null, "What the machine confuses"),
    h("table.shares", null,
      h("thead", null, h("tr", null, h("th", null, "You said"), h("th", null, "The machine said"), h("th", null, "Spot checks"))),
      h("tbody", null, pairs.map(([yours, theirs, rows]) =>
        h("tr", null, h("td", null, yours), h("td", null, theirs), h("td", null, number(rows))))))];
}

function figures(summary, { curve, acceptance, multi_label }) {
  const { accuracy, sample, machine } = summary;
  if (!accuracy) {
    return h("div.card", null, empty("Nothing to measure yet",
      `The first figures come after five spot checks, which is about ${machine ? 10 : 25} labels.`,
      h("a.button.primary", { href: "#label" }, "Label some texts")));
  }
  return [
    sample.unanswered > 0 && h("p.note.warning", null,
      `${count(sample.unanswered, "spot check")} ${sample.unanswered === 1 ? "is" : "are"} skipped or still to come, ` +
      "which widens the range. Rows lists the texts that you skipped."),
    h("div.columns.even", null,
      h("section.card", null, accuracySummary({ ...summary, machine: null }),
        multi_label && h("p.small", null, "A text counts as right only if all of its labels are."),
        curve.length > 1 ? chart(curve) : h("p.small", null, "The curve is being drawn.")),
      h("section.card", null, h("h2.eyebrow", null, "What it could label alone"),
        h("p", null, "The model can keep the texts that it is surest of, and leave the rest to a person."),
        shares(acceptance, sample),
        h("p.small", null, "Each promise holds with 95% confidence, whenever you stop. More spot checks usually raise these shares, " +
          "even when the accuracy no longer rises. The Label view has a switch to ask only those."))),
    machine && h("section.card", null, machineSummary(machine), machine.confusions.length > 0 && confusions(machine.confusions)),
  ];
}

export function progressView() {
  const body = h("div");
  const draw = drawer(body, figures);
  return {
    element: h("div", null, intro("When can you stop?",
      "Every figure here comes from the spot checks: texts that were drawn at random, shown with no suggestion, " +
      "and never learnt from."), body),
    update: ({ curve, acceptance, multi_label, ...status }) => draw(measured(status), { curve, acceptance, multi_label }),
  };
}
