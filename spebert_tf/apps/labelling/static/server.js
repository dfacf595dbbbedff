// Talks to the routes, and keeps the latest status for every view.

import { h, toast } from "./dom.js";

const UNREACHABLE =
  "The program does not answer. Your labels so far are saved. " +
  "Run the same spebert label command again, and this page will carry on.";
const LOCKED_OUT = "Nothing was saved, since the program was started again. Open the address that it printed in another tab, and try again.";

/** Names this tab, so that no other is given its text. */
export const tab = crypto.getRandomValues(new Uint32Array(2)).join("-");
export const state = { status: null, question: undefined, onStatus() {}, onTrouble() {} };

/** Of several questions, a route is the current one's unless it names another. */
export const within = (question, path) => (question == null || path.startsWith("questions/") ? path : `questions/${question}/${path}`);

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
    this.isStale = status === 409; // What the page showed has changed since.
    this.isTrouble = status === 0 || status === 401; // Every other request will fail too.
  }
}

export async function send(path, options, read = (response) => response.json()) {
  let response, body;
  try {
    response = await fetch(`api/${within(state.question, path)}`, options);
    body = await (response.ok ? read(response) : response.json());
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
let applied = 0;

/** The status says which question is current. */
export function take(status) {
  Object.assign(state, { status, question: status.question });
  state.onStatus(status);
}

/** Gets the status now, and again later: soon, while the model is at work. */
export async function refresh() {
  const own = ++latest;
  let isBusy = false;
  clearTimeout(timer);
  try {
    const status = await get("status", { tab });
    if (own < applied) return;
    applied = own;
    isBusy = !status.failure && (status.learning || status.embedded < status.rows);
    if (state.question == null || status.question === state.question) take(status);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (own > applied) state.onTrouble(error);
  }
  if (own === latest) timer = setTimeout(refresh, isBusy ? 500 : 2000);
}

/** Wraps what a person asked for, so that they are told if it was refused. */
export const attempt = (act) => async (...values) => {
  try {
    return await act(...values);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.isStale) refresh();
    const open = document.querySelector("dialog[open]");
    if (open) {
      open.querySelector(".note.bad")?.remove();
      open.append(h("p.note.bad", { role: "alert" }, error.status === 401 ? LOCKED_OUT : error.message));
    } else if (error.isTrouble) state.onTrouble(error);
    else toast(error.message);
  }
};

/**
 * Changes some texts' labels, says in `words` what was stored, and offers to take that back.
 * `follow` brings the view up to date, which it also needs after a refusal.
 */
export async function write(route, body, words, follow) {
  const saved = await post(route, body).finally(() => Promise.all([refresh(), follow()]));
  toast(words(saved), attempt(async () => {
    await post("undo", { action: saved.action, seen: saved.seen }).finally(() => Promise.all([refresh(), follow()]));
    toast("Took that back.");
  }));
  return saved;
}

/** A text's `seen` is its key and its answer. A write sends it back, to say what it saw. */
export const keyOf = ({ seen }) => seen.split(":")[0];

/**
 * Returns a function to call with each status. If the store has changed, it calls `show` with each
 * of `texts()` and its new description, or null if it has left the file. `again` asks in any case.
 */
export function follower(texts, show, { withGuesses = false } = {}) {
  let followed;
  let asked = 0;
  let shown = 0;
  const version = ({ opening, version, fitted }) => `${opening} ${version} ${withGuesses && fitted}`;
  async function again() {
    const [own, rows] = [++asked, texts()];
    followed = version(state.status);
    if (!rows.length) return;
    try {
      const now = new Map((await post("texts", { seen: rows.map(({ seen }) => seen) })).map((row) => [keyOf(row), row]));
      if (own > shown) show(rows.map((row) => [row, now.get(keyOf(row)) ?? null]));
      shown = Math.max(own, shown);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      followed = null;
    }
  }
  return Object.assign(() => followed !== version(state.status) && again(), { again });
}
