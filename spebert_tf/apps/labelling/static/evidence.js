// Marks the phrases that support the suggested label, after the text has been shown.

import { fill, h, quoted } from "./dom.js";
import { get, Refusal } from "./server.js";

const WAIT_MS = 200; // A text that is answered sooner is not explained.

/** Returns a function to call with each question that `card` shows. */
export function explainer(card, showNearest) {
  let timer;
  return (question) => {
    clearTimeout(timer);
    showNearest([]);
    if (!question.row || question.random) return;
    const text = card.querySelector(".text");
    timer = setTimeout(async () => {
      try {
        const { evidence, nearest } = await get("evidence", { row: question.row });
        if (!card.contains(text)) return;
        showNearest(nearest);
        if (!evidence.length) return;
        fill(text, marked(question.text, evidence));
        const labels = [...new Set(evidence.map(({ label }) => label))];
        fill(card.querySelector(".why"), `The marked words speak most for ${quoted(labels)}.`);
      } catch (error) {
        if (!(error instanceof Refusal)) throw error; // Labelling goes on without the marks.
      }
    }, WAIT_MS);
  };
}

function marked(text, evidence) {
  const characters = [...text]; // Offsets count code points, and a string's indices do not.
  const piece = (start, end) => characters.slice(start, end).join("");
  const pieces = [];
  let done = 0;
  for (const { start, end, weight, label } of [...evidence].sort((a, b) => a.start - b.start)) {
    if (start < done) continue; // The phrases of two labels may overlap.
    const title = `Without this, “${label}” is ${(100 * weight).toFixed(1)} points less likely.`;
    pieces.push(piece(done, start), h("mark", { title }, piece(start, end)));
    done = end;
  }
  return [...pieces, piece(done)];
}
