// The labels themselves: add, describe, rename, merge and delete them.

import { count, dialog, drawer, empty, h, intro, meter, quoted, submitting, toast } from "./dom.js";
import { attempt, post, refresh, state } from "./server.js";

const change = (what, body) => post(`label_list/${what}`, body).then(refresh);
const restoring = ({ id }) => attempt(() => change("restore", { id }));

/** A dialog with a form, which closes once `act` has succeeded. */
function ask(title, button, fields, act) {
  const onsubmit = submitting(attempt(async (values) => (await act(values), box.close())));
  const box = dialog(title, h("form", { onsubmit }, fields, h("div.controls", null,
    h("button.primary", null, button), h("button", { type: "button", onclick: () => box.close() }, "Cancel"))));
}

function edit({ id, name, description }) {
  ask(`Edit ${quoted([name])}`, "Save", [
    h("label", null, "Name", h("input", { name: "title", value: name, required: true, maxlength: 200 })),
    h("label", null, "Description", h("input", { name: "about", value: description, maxlength: 1000 })),
  ], ({ title, about }) => change("edit", { id, name, old_description: description, new_name: title.value, description: about.value }));
}

function merge(label) {
  const others = state.status.labels.filter(({ id }) => id !== label.id);
  ask(`Merge ${quoted([label.name])}`, "Merge",
    h("label", null, `Move its ${count(label.count, "text")} to`,
      h("select", { name: "into" }, others.map(({ name }) => h("option", { value: name }, name)))),
    async ({ into }) => {
      await change("merge", { id: label.id, name: label.name, into: into.value, into_id: others[into.selectedIndex].id });
      toast(`Merged ${quoted([label.name])} into ${quoted([into.value])}.`, restoring(label));
    });
}

function remove(label) {
  ask(`Delete ${quoted([label.name])}?`, "Delete",
    h("p", null, `It is on ${count(label.count, "text")}. A text that is left with no label may be asked about again.`),
    async () => {
      await change("delete", { id: label.id, name: label.name });
      toast(`Deleted ${quoted([label.name])}.`, restoring(label));
    });
}

function listing(labels) {
  if (!labels.length) {
    return empty("No labels yet", "Add the first above, or see what the file holds.",
      h("a.button", { href: "#groups" }, "Show groups of similar texts"));
  }
  const most = Math.max(1, ...labels.map((label) => label.count));
  return h("ul.plain", null, labels.map((label) => {
    const button = (words, act, disabled) =>
      h("button.quiet", { "aria-label": `${words} ${label.name}`, disabled, onclick: () => act(label) }, words);
    return h("li", null,
      h("div.grow.prose", null, h("b", null, label.name), h("div.small", null, label.description)),
      meter(label.count / most), h("span.number.small", null, count(label.count, "text")),
      h("span", null, button("Edit", edit), button("Merge", merge, labels.length < 2), button("Delete", remove)));
  }));
}

function restorable(labels) {
  return labels.length > 0 && [h("h3", null, "Merged and deleted labels"), h("div.card.list", null, h("ul.plain", null,
    labels.map((label) => h("li", null,
      h("div.grow.prose", null, h("b", null, label.name), " ",
        h("span.small", null, label.into.length ? `merged into ${quoted(label.into)}` : "deleted")),
      h("button.quiet", { "aria-label": `Bring back ${label.name}`, onclick: restoring(label) }, "Bring back")))))];
}

export function labelsView() {
  const list = h("div.card.list");
  const gone = h("div");
  const drawGone = drawer(gone, restorable);
  const draw = drawer(list, listing);
  const add = attempt(async ({ title, about }) => {
    await change("add", { name: title.value, description: about.value });
    title.form.reset();
    title.focus();
  });
  return {
    element: h("div", null,
      intro("Label list", "The model reads each name and description, so a few plain words give better first suggestions."),
      h("form.controls", { onsubmit: submitting(add) },
        h("input", { name: "title", "aria-label": "A new label", placeholder: "A new label", required: true, maxlength: 200, autocomplete: "off" }),
        h("input.grow", { name: "about", "aria-label": "Its description", placeholder: "What it means (optional)", maxlength: 1000, autocomplete: "off" }),
        h("button.primary", null, "Add")),
      list, gone),
    update: (status) => (draw(status.labels), drawGone(status.restorable)),
  };
}
