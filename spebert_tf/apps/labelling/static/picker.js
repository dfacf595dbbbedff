// The list of labels to pick from, with the box that filters it and takes every key.

import { fill, h, meter, number, percent } from "./dom.js";
import { attempt, post, refresh, state } from "./server.js";

const MOST_LISTED = 120;
const plain = (words) => words.toLowerCase().replaceAll("_", " ").replace(/\s+/g, " ").trim();
let pickers = 0;

export class Picker {
  /** `give` is called with the labels. `buttons` join the picker's own. */
  constructor(give, ...buttons) {
    this.give = give;
    this.id = `picker-${++pickers}`;
    this.input = h("input", {
      role: "combobox", "aria-label": "Find or add a label", "aria-controls": this.id,
      "aria-expanded": "true", "aria-autocomplete": "list", autocomplete: "off",
      spellcheck: "false", maxlength: 200,
      oninput: () => this.draw(0),
      onkeydown: (event) => this.press(event),
    });
    this.list = h("ul.plain", { id: this.id, role: "listbox", "aria-label": "Labels", tabindex: -1 });
    this.rest = h("p.small");
    this.save = h("button.primary", { onclick: () => this.give([...this.ticked]) }, h("kbd", null, "Enter"), "Save");
    const none = h("button", { onclick: () => this.give([]) }, h("kbd", null, "0"), "None of these");
    this.element = h("div.picker", null, this.input, this.list, this.rest,
      h("div.controls", null, this.save, none, buttons));
    this.offer({});
  }

  /** Starts again. `first` are the labels to list first, and `notes` replace descriptions. */
  offer({ first = [], chances = new Map(), notes = new Map(), ticked = [], highlighted }) {
    Object.assign(this, { first, chances, notes, ticked: new Set(ticked) });
    this.input.value = "";
    this.draw(this.matching("").findIndex((label) => label.name === highlighted));
    this.list.scrollTop = 0;
  }

  get isMulti() {
    return state.status.multi_label;
  }

  /** A whole name outranks the start of one, which outranks any other match. */
  matching(typed) {
    const words = plain(typed);
    const place = ({ name }) => (this.first.includes(name) ? this.first.indexOf(name) : this.first.length);
    const fit = ({ name }) => (plain(name) === words ? 0 : plain(name).startsWith(words) ? 1 : 2);
    const hasAll = (text) => words.split(" ").every((word) => plain(text).includes(word));
    const inName = (label) => (hasAll(label.name) ? 0 : 1);
    return state.status.labels
      .filter((label) => hasAll(`${label.name} ${label.description}`))
      .sort((a, b) => fit(a) - fit(b) || inName(a) - inName(b) || place(a) - place(b));
  }

  draw(active = this.active) {
    const typed = this.input.value.trim();
    const labels = this.matching(typed);
    // Ratings keep their own digits.
    const areDigits = state.status.labels.every(({ name }) => /^\d$/.test(name));
    this.options = labels.slice(0, MOST_LISTED).map((label, index) => ({
      ...label, key: areDigits ? label.name : index < 9 ? String(index + 1) : "",
    }));
    if (typed && !labels.some(({ name }) => plain(name) === plain(typed))) {
      this.options.push({ name: typed, isNew: true, key: "" });
    }
    fill(this.list, this.options.map((option, index) => this.item(option, index)));
    const more = labels.length - MOST_LISTED;
    fill(this.rest, more > 0 && `Type to find the other ${number(more)} labels.`);
    this.rest.hidden = more <= 0;
    this.input.placeholder = state.status.labels.length
      ? "Press a digit, or type a label"
      : "Type a label for this text, and press Enter";
    this.save.hidden = !this.isMulti;
    this.save.disabled = !this.ticked.size;
    this.highlight(Math.min(active, this.options.length - 1));
  }

  item({ name, description, key, isNew }, index) {
    const chance = this.chances.get(name);
    return h("li",
      {
        id: `${this.id}-${index}`, role: "option",
        "aria-checked": this.isMulti && !isNew && String(this.ticked.has(name)),
        onmousedown: (event) => event.preventDefault(), // The box keeps the focus.
        onclick: () => this.pick(index),
      },
      h("kbd", null, key),
      h("span.name", { dir: "auto" }, isNew ? `Add “${name}” as a new label` : name),
      h("span.about.small", { title: description }, this.notes.get(name) ?? description),
      chance != null && [meter(chance), h("span.unseen", null, percent(chance))]);
  }

  highlight(index) {
    this.active = index;
    [...this.list.children].forEach((item, own) => {
      item.classList.toggle("active", own === index);
      if (!this.isMulti) item.ariaSelected = String(own === index);
    });
    if (index < 0) this.input.removeAttribute("aria-activedescendant");
    else this.input.setAttribute("aria-activedescendant", `${this.id}-${index}`);
  }

  pick = attempt(async (index) => {
    let { name, isNew } = this.options[index];
    if (isNew) {
      ({ name } = await post("label_list/add", { name }));
      await refresh();
    }
    if (!this.isMulti) return this.give([name]);
    if (!this.ticked.delete(name)) this.ticked.add(name);
    this.input.value = "";
    this.draw(this.matching("").findIndex((label) => label.name === name));
  });

  press(event) {
    const { key } = event;
    const typed = this.input.value;
    if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
    const act = this.actionOf(key, typed);
    if (!act) return;
    event.preventDefault();
    // A key that is held down must not label texts that nobody has read.
    if (!event.repeat || key.startsWith("Arrow")) act();
  }

  actionOf(key, typed) {
    const keyed = this.options.findIndex((option) => option.key === key);
    const goesOnTyping = typed && (typed.endsWith(" ") || this.matching(typed + key).length);
    if (keyed >= 0 && !goesOnTyping) return () => this.pick(keyed);
    if (key === "0" && !typed) return () => this.give([]);
    if (/^\d$/.test(key) && !typed && !this.matching(key).length) return () => {};
    if (key === "Escape" && typed) return () => ((this.input.value = ""), this.draw(-1));
    if (key === " " && !typed && this.isMulti && this.active >= 0) return () => this.pick(this.active);
    if (key === "Enter") return () => this.enter(typed);
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    return step && (() => {
      this.highlight(Math.max(0, Math.min(this.active + step, this.options.length - 1)));
      this.list.children[this.active]?.scrollIntoView({ block: "nearest" });
    });
  }

  enter(typed) {
    const option = this.options[this.active];
    if (this.isMulti && !typed && (this.ticked.size || option)) {
      this.give(this.ticked.size ? [...this.ticked] : [option.name]);
    } else if (option) this.pick(this.active);
  }
}
