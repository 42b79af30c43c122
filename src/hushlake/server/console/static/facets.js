// The commonest values of a few columns. A click on one narrows the search.

import { h } from "./dom.js";
import { count, isNested, named } from "./format.js";
import { equals } from "./syntax.js";
import { iconButton, select } from "./widgets.js";

const SUGGESTED = 4;
const MOST = 10;
const FOLDED = 5;

export const isRedacted = (about) => /^(redact|label)\b/.test(about?.action);

/** Columns whose values repeat in a sample, text first. */
export function suggestFacets({ columns, rows }, catalog) {
  const values = (name) => rows.map((row) => row[name]).filter((value) => value !== null);
  const suits = (name) => {
    const [about, all] = [catalog.get(name), values(name)];
    const distinct = new Set(all).size;
    const plain = !about || (!about.role && !about.pii);
    return plain && !all.some(isNested) && distinct > 1 && distinct <= Math.min(40, all.length / 2);
  };
  const isText = (name) => typeof values(name)[0] === "string";
  return columns
    .filter(suits)
    .sort((a, b) => isText(b) - isText(a))
    .slice(0, SUGGESTED);
}

export function facets(state, found, catalog, { run, toggle }) {
  const others = found.columns.filter((name) => {
    const about = catalog.get(name);
    return !state.facets.includes(name) && !isRedacted(about) && about?.type !== "json";
  });
  const adder = select([["", "Add a facet…"], ...others], "", {
    "aria-label": "Add a facet",
    "data-key": "add facet",
    onchange: () => run({ facets: [...state.facets, adder.value] }),
  });

  function facet(name) {
    const item = ({ value, count: rows }) => {
      const filter = { column: name, clause: equals(name, value), label: `${name}: ${named(value)}` };
      const attributes = {
        "aria-pressed": state.filters.some((each) => each.clause === filter.clause),
        "data-key": filter.clause,
        "--share": rows / found.total,
        title: named(value),
        onclick: () => toggle(filter),
      };
      return h("button", attributes, h("span.value", named(value)), " ", h("span.muted", count(rows)));
    };
    const items = found.facets[name].map(item);
    const remove = () => run({ facets: state.facets.filter((each) => each !== name) });
    return h(
      "section.facet",
      { "aria-label": name },
      h("header", h("h2.value", name), iconButton("close", `Remove the facet ${name}`, remove)),
      items.slice(0, FOLDED),
      items.length > FOLDED &&
        h("details", h("summary", `${items.length - FOLDED} more`), items.slice(FOLDED)),
    );
  }

  const room = others.length > 0 && state.facets.length < MOST;
  return h("aside.facets", { "aria-label": "Facets" }, state.facets.map(facet), room && adder);
}
