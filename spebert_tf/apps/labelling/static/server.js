// Talks to the routes, and keeps the latest status for every view.

import { h, toast } from "./dom.js";

const UNREACHABLE =
  "The program does not answer. Your labels so far are saved. " +
  "Run the same spebert label command again, and this page will carry on.";

/** Names this tab, so that no other is given its text. */
export const tab = crypto.getRandomValues(new Uint32Array(2)).join("-");
export const state = { status: null, onStatus() {}, onTrouble() {} };

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function send(path, options) {
  let response, body;
  try {
    response = await fetch(`api/${path}`, options);
    body = await response.json();
  } catch {
    throw new Refusal(UNREACHABLE, 0);
  }
  if (!response.ok) throw new Refusal(body.error, response.status);
  return body;
}

export const get = (path, query = {}) => send(`${path}?${new URLSearchParams(query)}`);

export const post = (path, body = {}, options = {}) =>
  send(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
    ...options,
  });

let timer;
let latest = 0;

/** Gets the status now, and again later: soon, while the model is at work. */
export async function refresh() {
  const own = ++latest;
  let isBusy = false;
  clearTimeout(timer);
  try {
    const status = await get("status", { tab });
    if (own !== latest) return;
    state.status = status;
    isBusy = !status.failure && (status.learning || status.embedded < status.rows);
    state.onStatus(status);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    state.onTrouble(error);
  }
  if (own === latest) timer = setTimeout(refresh, isBusy ? 500 : 2000);
}

/** Wraps what a person asked for, so that they are told if it was refused. */
export const attempt = (act) => async (...values) => {
  try {
    await act(...values);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    const open = document.querySelector("dialog[open]");
    if (open) {
      open.querySelector(".note.bad")?.remove();
      open.append(h("p.note.bad", { role: "alert" }, error.message));
    } else if (error.status === 0 || error.status === 401) state.onTrouble(error);
    else toast(error.message);
  }
};

/** Labels some rows, and offers to take that back. `redraw` is called after both. */
export async function labelRows(rows, labels, words, redraw) {
  const { action } = await post("labels", { rows, labels });
  const update = () => Promise.all([refresh(), redraw()]);
  toast(words, attempt(() => post("undo", { action }).then(update)));
  await update();
}
