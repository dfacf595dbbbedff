// Builds elements. A string always becomes a text node, so users' text can never be markup.

const SVG_TAGS = new Set(["svg", "line", "polyline", "polygon", "circle", "text"]);

/** `name` is a tag with its classes, as "p.small". An `on...` attribute is a listener. */
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replaces an element's children. Lists are flattened, and false and null are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((c) => c !== false && c != null));
  return element;
}

/** Returns a function that refills `element` only when its arguments change, which keeps focus. */
export function drawer(element, draw) {
  let drawn;
  return (...values) => {
    const wanted = JSON.stringify(values);
    if (wanted !== drawn) fill(element, draw(...values));
    drawn = wanted;
  };
}

export const number = (value) => value.toLocaleString("en");
export const percent = (share) => `${Math.round(100 * share)}%`;
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const quoted = (names) => (names.length ? `“${names.join("”, “")}”` : "none of these");

export const intro = (title, words) =>
  h("div.intro", null, h("h2", { tabindex: -1 }, title), h("p", null, words));

export const empty = (title, words, ...controls) =>
  h("div.empty", null, h("h3", null, title), h("p.muted", null, words), h("p.controls", null, controls));

export const meter = (share) =>
  h("span.meter", { "aria-hidden": "true" }, h("span", { style: { width: percent(share) } }));

export const chips = (names, kind = "good") =>
  (names.length ? names : ["None of these"]).map((name) => h(`span.chip.${kind}`, null, name));

export const tick = (words, attributes) =>
  h("label.tick", null, h("input", { type: "checkbox", ...attributes }), words);

/** A row's number and its other columns. */
export function cells({ row, copies, columns }) {
  const pairs = [["Row", number(row)], ...(copies > 1 ? [["Copies", number(copies)]] : []), ...columns];
  return h("dl.cells", null, pairs.map(([name, value]) =>
    h("div", null, h("dt", null, name), h("dd", { dir: "auto" }, value))));
}

export function dialog(title, ...children) {
  const element = h("dialog", { "aria-labelledby": "dialog-title", onclose: () => element.remove() },
    h("h2", { id: "dialog-title" }, title), children);
  document.body.append(element);
  element.showModal();
  return element;
}

/** A listener for a form that the page sends itself. It is given the form's fields, and sends one at a time. */
export const submitting = (act) => async (event) => {
  const form = event.target;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  try {
    await act(form.elements);
  } finally {
    form.ariaBusy = null;
  }
};

let toastTimer;

export function toast(words, undo) {
  const place = document.getElementById("toast");
  const button = undo && h("button", { onclick: () => (fill(place), undo()) }, "Undo");
  fill(place, h("p", null, words, button));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(place), undo ? 15000 : 8000);
}
