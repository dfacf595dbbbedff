// The frame around the views: their links, the tally, the progress bar and any trouble.

import { count, fill, h, number, submitting } from "./dom.js";
import { finishView } from "./finish.js";
import { groupsView } from "./groups.js";
import { labelsView } from "./labels.js";
import { progressView } from "./progress.js";
import { questionView } from "./question.js";
import { rowsView } from "./rows.js";
import { attempt, get, post, refresh, send, state, tab, take, within } from "./server.js";

// A view has an `element`. `enter` is called when it is shown, and `update` with each status.
const LABELLING = {
  label: ["Label", questionView],
  rows: ["Rows", rowsView],
  groups: ["Groups", groupsView],
  labels: ["Label list", labelsView],
  progress: ["Progress", progressView],
  finish: ["Finish", finishView],
};
const { rows, labels, finish } = LABELLING;
const REVIEWING = { label: ["Review", questionView], rows, labels, finish };

const byId = (id) => document.getElementById(id);
const made = {};
let views, current, project, shownQuestion;

function show() {
  const name = Object.hasOwn(views, location.hash.slice(1)) ? location.hash.slice(1) : "label";
  for (const link of byId("views").children) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  document.title = `${views[name][0]} · ${state.status.file}`;
  // The view that asks goes from question to question. The others are about one.
  shownQuestion = name === "label" ? undefined : state.question;
  byId("questions").hidden = shownQuestion == null;
  current = made[`${name} ${shownQuestion}`] ??= views[name][1]();
  fill(byId("view"), current.element);
  current.update?.(state.status);
  current.element.querySelector("h2[tabindex]")?.focus({ preventScroll: true });
  current.enter?.();
}

function start(status) {
  views = status.review ? REVIEWING : LABELLING;
  fill(byId("file"), status.file);
  fill(byId("views"), Object.entries(views).map(([name, [title]]) => h("a", { href: `#${name}` }, title)));
  fill(byId("questions"), (status.questions ?? []).map((name) => h("option", null, name)));
  if (!location.hash && !status.labels.length) history.replaceState(null, "", "#groups");
  addEventListener("hashchange", show);
  show();
}

function warn(words) {
  byId("alert").hidden = !words;
  if (words && byId("alert").textContent !== words) fill(byId("alert"), words);
}

state.onStatus = (status) => {
  const now = `${status.project_dir} ${Boolean(status.review)} ${status.questions ?? status.has_label_column}`;
  if ((project ??= now) !== now) return location.reload(); // The program was started on something else.
  byId("login").hidden = true;
  byId("view").hidden = false;
  warn(status.failure && `The model has stopped learning, but labels are still saved. ${status.failure}`);
  fill(byId("tally"), status.review
    ? `${number(status.review.done)} of ${count(status.review.suspects, "suspect")} reviewed`
    : `${number(status.labelled)} of ${number(status.texts)} labelled`);
  byId("embedding").hidden = status.embedded === status.rows;
  byId("embedded").value = status.embedded / status.rows;
  fill(byId("embedded-count"), `${number(status.embedded)} of ${count(status.rows, "row")}`);
  if (!views) start(status);
  else if (shownQuestion != null && shownQuestion !== status.question) show();
  else current.update?.(status);
  if (document.activeElement !== byId("questions")) byId("questions").selectedIndex = status.question;
};

byId("questions").addEventListener("change", attempt(async ({ target }) => {
  take(await get(within(target.selectedIndex, "status"), { tab }));
}));

state.onTrouble = (error) => {
  if (error.status !== 401) return warn(error.message);
  if (!byId("login").hidden) return;
  warn(null);
  byId("view").hidden = true;
  byId("login").hidden = false;
  byId("key").focus();
};

byId("login").addEventListener("submit", submitting(async () => {
  try {
    await send(`status?tab=${tab}`, { headers: { Authorization: `Bearer ${byId("key").value}` } });
    byId("key").value = "";
    await refresh();
  } catch {
    warn("That key was not accepted.");
  }
}));

// The second click of a double click would land on whatever the first has brought up.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button, a.button, [role=option]:not([aria-checked])")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
addEventListener("visibilitychange", () => document.hidden || refresh()); // A hidden tab's timers sleep.
addEventListener("pagehide", () => post("release", { tab }, { keepalive: true }).catch(() => {}));
addEventListener("pageshow", (event) => event.persisted && show());
refresh();
