// The pieces that the views share.

import { ApiError } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { count, exact, isNumber, time } from "./format.js";

export const heading = (title, about, ...actions) =>
  h("header.heading", h("div", h("h1", { tabindex: -1 }, title), h("p", about)), h("div.actions", actions));

export const card = (title, aside, ...body) => h("section.card", h("header", h("h2", title), aside), body);

export const button = (kind, onclick, ...label) =>
  h(`button.button.${kind}`, { type: "button", onclick }, label);

export const iconButton = (name, label, onclick) =>
  h(
    "button.icon",
    { type: "button", "aria-label": label, title: label, "data-key": label, onclick },
    icon(name),
  );

export const badge = (tone, text) => h(`span.badge.${tone}`, text);

export const figures = (pairs) =>
  h(
    "dl.figures",
    pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

/** A message, in which `backticks` set off code. */
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

export const empty = (title, hint) => h("div.empty", h("h2", title), h("p", prose(hint)));
export const notFound = (kind, name) =>
  empty(`No ${kind} ${name}`, "It does not exist, or your role may not read it.");
export const notice = (tone, text) => h(`p.notice.${tone}`, { role: "status" }, prose(text));
export const problem = (text, ...actions) =>
  h("div.notice.bad", { role: "alert" }, h("span", prose(text)), actions);

let fields = 0;

export function field(label, control, hint) {
  control.id = `field-${++fields}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const help = hint && h("small", { id: `${control.id}-hint` }, prose(hint));
  return h("div.field", h("label", { for: control.id }, label), control, help);
}

/** The browser neither remembers what is typed nor sends it to a spelling service: it may be personal. */
export const input = (attributes) =>
  h("input", { autocomplete: "off", spellcheck: "false", autocapitalize: "off", ...attributes });

/** Each option is a value, or `[value, label]`. */
export function select(options, chosen, attributes = {}) {
  const pairs = options.map((each) => (Array.isArray(each) ? each : [each, each]));
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", attributes, pairs.map(option));
}

/** A choice among a view's tables or models, if there is one to make. */
export function chooser(label, view, names, chosen) {
  const onchange = (event) => (location.hash = `#/${view}/${encodeURIComponent(event.target.value)}`);
  const options = names.includes(chosen) ? names : [["", `Choose a ${label.toLowerCase()}…`], ...names];
  return options.length > 1 && select(options, chosen, { "aria-label": label, onchange });
}

/** A stored value. `about` is its column's entry in the catalog, if the role may read that. */
export function cell(value, about) {
  if (value === null) return h("span.null", "null");
  const text = about?.type === "timestamp" && typeof value === "string" ? time(value) : exact(value);
  const coded = ["pseudonym", "encrypt"].includes(about?.action);
  return h(
    coded ? "span.value.coded" : "span.value",
    { title: text.length > 12 ? exact(value) : null },
    text,
  );
}

export const title = (name, about) => [name, about?.type === "timestamp" && h("small", " UTC")];

export const allNumbers = (rows, name) =>
  rows.some((row) => isNumber(row[name])) && rows.every((row) => row[name] === null || isNumber(row[name]));

/** Each column is `{head, show(row, at), numeric?, sorted?}`. */
export function table(label, columns, rows, rowAttributes = () => ({})) {
  const align = (column) => (column.numeric ? "numeric" : null);
  const head = (column) =>
    h("th", { scope: "col", class: align(column), "aria-sort": column.sorted }, column.head);
  const line = (row, at) =>
    h(
      "tr",
      rowAttributes(row),
      columns.map((column) => h("td", { class: align(column) }, column.show(row, at))),
    );
  return h(
    "div.scroll",
    h("table", { "aria-label": label }, h("thead", h("tr", columns.map(head))), h("tbody", rows.map(line))),
  );
}

export function pager(total, offset, size, go) {
  const end = Math.min(offset + size, total);
  // A disabled button would drop the keyboard's focus.
  const step = (label, to, can) =>
    h("button.button", { "data-key": label, "aria-disabled": !can, onclick: () => can && go(to) }, label);
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span", `${count(offset + 1)}–${count(end)} of ${count(total)}`),
    total > size && [step("Previous", offset - size, offset > 0), step("Next", offset + size, end < total)],
  );
}

export function dialog(title, ...body) {
  const shut = iconButton("close", "Close", () => box.close());
  const box = h(
    "dialog",
    { "aria-label": title, onclose: () => box.remove() },
    h("header", h("h2", title), shut),
    body,
  );
  document.querySelector("main").append(box);
  box.showModal();
  return box;
}

/** Run a request, and hand the message of one that fails to `onError`. Any other error is a bug. */
export async function attempt(work, onError) {
  try {
    await work();
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    onError(error.message);
  }
}

/** An event handler that cannot run twice at once, and shows its failure in `errors`. */
export function action(errors, work) {
  return async (event) => {
    event.preventDefault();
    const control = event.submitter ?? event.currentTarget;
    if (control.ariaBusy) return;
    control.ariaBusy = "true";
    fill(errors);
    await attempt(work, (message) => fill(errors, problem(message)));
    control.ariaBusy = null;
  };
}

const latest = new WeakMap();

/** Fill `place` with `draw(await ask())`, unless a later load has superseded this one. */
export async function load(place, ask, draw, onError) {
  const skeleton = () =>
    h("div.skeleton", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));
  const retry = () => (fill(place), load(place, ask, draw));
  const failed = onError ?? ((message) => fill(place, problem(message, button("plain", retry, "Try again"))));
  const turn = Symbol();
  const current = () => latest.get(place) === turn;
  latest.set(place, turn);
  if (!place.firstChild) fill(place, skeleton());
  place.ariaBusy = "true";
  await attempt(
    async () => {
      const answer = await ask();
      if (current()) fill(place, draw(answer));
    },
    (message) => current() && failed(message),
  );
  if (current()) place.ariaBusy = null;
}

/** A new element that loads its content. */
export function loading(ask, draw) {
  const place = h("div.stack");
  load(place, ask, draw);
  return place;
}
