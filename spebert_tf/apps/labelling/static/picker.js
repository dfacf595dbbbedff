// The list of labels to pick from, with the box that filters it and takes every key.

import { fill, h, meter, number, percent, quoted } from "./dom.js";
import { state } from "./server.js";

const MOST_LISTED = 120;
const ONE_WORD_MS = 700; // A letter this soon after a digit may be the rest of a name, as in 2fa.
const DIALOG_WAIT_MS = 400;
const plain = (words) => words.toLowerCase().replaceAll("_", " ").replace(/\s+/g, " ").trim();
const isDigit = (key) => /^\d$/.test(key);
const topicOf = ({ name }) => plain(name.replace(/[:\uff1a][^:\uff1a]*$/, ""));
const areRivals = (one, other) => state.status.by_topic && one !== other && topicOf(one) === topicOf(other);
let pickers = 0;

/** A digit that starts a label's name is never the key of another label. */
function withKeys(labels) {
  const starting = (digit) => labels.filter(({ name }) => name.startsWith(digit)).length;
  const free = [..."123456789"].filter((digit) => !starting(digit));
  return labels.map(({ id, name, description }) => {
    const own = isDigit(name) && starting(name) === 1 ? name : "";
    return { id, name, description, key: isDigit(name[0]) ? own : free.shift() ?? "" };
  });
}

export class Picker {
  /**
   * `give` is called with the labels and, if they were ticked, with which to `add` and `drop`. It
   * may resolve to a function that takes them back. A label that was typed has no `id`.
   */
  constructor(give, buttons, { inDialog = false } = {}) {
    Object.assign(this, { give, inDialog, id: `picker-${++pickers}` });
    Object.assign(this, { labels: [], chances: new Map(), notes: new Map(), ticked: new Set(), mixed: new Set() });
    this.input = h("input", {
      role: "combobox", "aria-label": "Find or add a label", "aria-controls": this.id,
      "aria-expanded": "true", "aria-autocomplete": "list", autocomplete: "off",
      spellcheck: "false", maxlength: 200,
      oninput: () => this.draw(0),
      onkeydown: (event) => this.press(event),
    });
    this.list = h("ul.plain", { id: this.id, role: "listbox", "aria-label": "Labels", tabindex: -1 });
    this.rest = h("p.small");
    this.hint = h("p.small.hint", { role: "status" });
    this.saveButton = h("button.primary", { onclick: () => this.mayAct() && this.save() }, h("kbd", null, "Enter"), "Save");
    this.noneKey = h("kbd", null, "0");
    const none = h("button", { onclick: () => this.mayAct() && this.commit([]) }, this.noneKey, "None of these");
    this.element = h("div.picker", null, this.input, this.list, this.rest,
      h("div.controls", null, this.saveButton, none, buttons), this.hint);
    this.isReady = true;
    this.draw(-1);
  }

  /** Until it is ready, letters are kept, and whatever would decide is ignored. */
  set isReady(isReady) {
    this.list.ariaDisabled = isReady ? null : "true";
  }

  get isReady() {
    return !this.list.ariaDisabled;
  }

  mayAct() {
    fill(this.hint, !this.isReady && "That came too soon to be meant for this text, so it was ignored.");
    return this.isReady;
  }

  /**
   * Starts again, but keeps what has been typed. `first` are the labels to list first, and `notes`
   * replace descriptions. Of several texts, all have the `ticked` labels, and some the `mixed`.
   */
  offer({ first = [], chances = new Map(), notes = new Map(), ticked = [], mixed = [], highlighted }) {
    const place = ({ name }) => (first.includes(name) ? first.indexOf(name) : first.length);
    const labels = withKeys(state.status.labels.toSorted((a, b) => place(a) - place(b)));
    const isMulti = state.status.multi_label;
    const among = (names) => new Set(labels.filter(({ name }) => isMulti && names.includes(name)));
    Object.assign(this, { labels, isMulti, chances, notes, isTouched: false });
    Object.assign(this, { ticked: among(ticked), mixed: among(mixed), allHad: among(ticked), someHad: among([...ticked, ...mixed]) });
    this.noneKey.hidden = labels.some(({ name }) => name.startsWith("0"));
    this.draw(this.input.value ? 0 : labels.findIndex(({ name }) => name === highlighted));
    this.list.scrollTop = 0;
  }

  /** Nothing moves under a person's hand: a label that has gone is struck out, and a new one comes last. */
  update() {
    if (!this.allHad) return;
    const nameOf = ({ id, name }) => `${id} ${name}`;
    const [now, known] = [state.status.labels, this.labels].map((own) => new Set(own.map(nameOf)));
    const added = state.status.labels.filter((label) => !known.has(nameOf(label)));
    const changed = this.labels.filter((label) => label.id && Boolean(label.isGone) === now.has(nameOf(label)));
    if (!added.length && !changed.length) return;
    for (const label of changed) label.isGone = !label.isGone;
    this.labels.push(...added.map(({ id, name, description }) => ({ id, name, description, key: "" })));
    if (!this.input.value) this.draw();
  }

  /** A whole name outranks the start of one, which outranks any other match. */
  matching(typed) {
    const words = plain(typed);
    if (!words) return this.labels;
    const fit = ({ name }) => (plain(name) === words ? 0 : plain(name).startsWith(words) ? 1 : 2);
    const hasAll = (text) => words.split(" ").every((word) => plain(text).includes(word));
    const inName = (label) => (hasAll(label.name) ? 0 : 1);
    return this.labels
      .filter((label) => !label.isGone && hasAll(`${label.name} ${label.description}`))
      .sort((a, b) => fit(a) - fit(b) || inName(a) - inName(b));
  }

  draw(active = this.active) {
    const typed = this.input.value.trim();
    const labels = this.matching(typed);
    const isExact = labels.some(({ name }) => plain(name) === plain(typed));
    this.options = labels.slice(0, MOST_LISTED);
    if (!typed) this.doubt = null;
    if (typed && !isExact) {
      this.options.push({ name: typed, description: "", key: "", words: `Add “${typed}” as a new label` });
    }
    if (this.doubt && !isExact) { // Only the person can say what the digit was.
      const name = this.doubt.digits + typed;
      this.options.unshift({ name, takeBack: this.doubt.takeBack, words: `Take back the digit: I am typing “${name}”` });
      active = -1;
    }
    fill(this.list, this.options.map((option, index) => this.item(option, index)));
    const more = labels.length - MOST_LISTED;
    fill(this.rest, more > 0 && `Type to find the other ${number(more)} labels.`);
    this.rest.hidden = more <= 0;
    this.input.placeholder = state.status.labels.length
      ? "Press a digit, or type a label"
      : "Type a label for this text, and press Enter";
    this.saveButton.hidden = !this.isMulti;
    this.highlight(Math.min(active, this.options.length - 1));
  }

  item(option, index) {
    const { name, description, key, words, isGone } = option;
    const chance = this.chances.get(name);
    return h(isGone ? "li.gone" : "li",
      {
        id: `${this.id}-${index}`, role: "option",
        "aria-checked": this.isMulti && !words && (this.mixed.has(option) ? "mixed" : String(this.ticked.has(option))),
        onmousedown: (event) => event.preventDefault(), // The box keeps the focus.
        onclick: () => this.mayAct() && this.pick(option),
      },
      h("kbd", null, !this.input.value && key),
      h("span.name", { dir: "auto" }, words ?? name),
      h("span.about.small", { title: description }, isGone ? "no longer a label" : this.notes.get(name) ?? description),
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

  /** Returns a function that takes it back, or a promise of one. */
  pick(option) {
    if (option.takeBack) {
      [this.input.value, this.doubt] = [option.name, null];
      this.draw(0);
      return Promise.resolve(option.takeBack).then((takeBack) => takeBack?.());
    }
    if (!this.isMulti) return this.commit([option]);
    if (option.words) this.labels.push(Object.assign(option, { words: null }));
    const wasMixed = this.mixed.delete(option);
    const toggle = () => this.ticked.delete(option) || this.ticked.add(option);
    toggle();
    const rivals = [this.ticked, this.mixed].flatMap((own) => // A topic has one sentiment.
      [...own].filter((other) => areRivals(option, other) && own.delete(other)).map((other) => () => own.add(other)));
    [this.input.value, this.isTouched] = ["", true];
    this.draw(this.labels.slice(0, MOST_LISTED).indexOf(option));
    this.list.children[this.active]?.scrollIntoView({ block: "nearest" });
    return () => (toggle(), wasMixed && this.mixed.add(option), rivals.forEach((restore) => restore()), this.draw());
  }

  save() {
    const add = [...this.ticked].filter((label) => !this.allHad.has(label));
    const drop = [...this.someHad].filter((label) => !this.ticked.has(label) && !this.mixed.has(label));
    if (this.inDialog ? add.length + drop.length : this.ticked.size) return this.commit([...this.ticked], { add, drop });
    fill(this.hint, this.inDialog ? "Tick or untick a label first." : "Tick a label, or choose “None of these”.");
  }

  commit(labels, changes) {
    this.forgetDigits();
    const wasFiltered = this.input.value !== "";
    this.input.value = "";
    wasFiltered ? this.draw(-1) : this.highlight(-1);
    return this.give(labels, changes);
  }

  press(event) {
    const { key } = event;
    if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
    const isWaiting = this.inDialog && !this.isMulti;
    if (this.lead && !this.input.value && /^\S$/u.test(key) && (isWaiting || !this.actionOf(key, ""))) this.goOnTyping();
    const act = this.actionOf(key, this.input.value);
    if (!act) return;
    event.preventDefault();
    // A key that is held down must not label texts that nobody has read.
    if (!event.repeat || key.startsWith("Arrow")) act();
  }

  actionOf(key, typed) {
    if (isDigit(key) && !typed) {
      const option = this.labels.find((label) => label.key === key);
      const isNone = key === "0" && !this.noneKey.hidden;
      return (option || isNone) && (() => this.pressDigit(key, () => (option ? this.pick(option) : this.commit([]))));
    }
    if (key === "Escape" && typed) return () => ((this.input.value = ""), this.draw(-1));
    if (key === " " && !typed && this.isMulti && this.active >= 0) {
      return () => this.mayAct() && this.pick(this.options[this.active]);
    }
    if (key === "Enter") return () => this.mayAct() && this.enter(typed.trim());
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    return step && (() => {
      this.highlight(Math.max(0, Math.min(this.active + step, this.options.length - 1)));
      this.list.children[this.active]?.scrollIntoView({ block: "nearest" });
    });
  }

  /** The digit is remembered as the `lead`, since it may prove to be the start of a name. */
  pressDigit(digit, act) {
    const earlier = this.lead;
    this.forgetDigits();
    if (this.inDialog && !this.isMulti) { // A dialog would close, and miss the letters, so it waits for them.
      const timer = setTimeout(() => this.element.isConnected && this.mayAct() && act(), DIALOG_WAIT_MS);
      this.lead = { digits: digit, timer };
      return;
    }
    const lead = this.mayAct()
      ? { digits: digit, takeBack: act() }
      : { digits: (earlier?.digits ?? "") + digit, takeBack: earlier?.takeBack };
    const expire = () => (this.isReady ? this.forgetDigits() : (lead.timer = setTimeout(expire, ONE_WORD_MS)));
    lead.timer = setTimeout(expire, ONE_WORD_MS);
    this.lead = lead;
  }

  goOnTyping() {
    if (this.lead.takeBack) this.doubt = this.lead;
    else this.input.value = this.lead.digits;
    this.forgetDigits();
  }

  forgetDigits() {
    clearTimeout(this.lead?.timer);
    this.lead = null;
  }

  enter(typed) {
    const option = this.options[this.active];
    if (this.inDialog && !this.isMulti && this.lead) return; // The digit before it is about to pick.
    if (typed && !option) fill(this.hint, `Did you mean ${quoted([this.options[0].name])}? Choose with ↓ and Enter.`);
    else if (typed || !this.isMulti) option && this.pick(option);
    else {
      const takesHighlighted = option && !this.isTouched && (this.inDialog ? !this.ticked.has(option) : !this.ticked.size);
      if (takesHighlighted) this.pick(option);
      this.save();
    }
  }
}
