// The query language: the clauses that clicks add, and the help for those who type.

import { h } from "./dom.js";
import { exact } from "./format.js";
import { dialog, table } from "./widgets.js";

const quoted = (text) => `"${text.replace(/["\\]/g, "\\$&")}"`;

export const equals = (column, value) =>
  value === null ? `NOT ${quoted(column)}:*` : `${quoted(column)}:=${quoted(exact(value))}`;

export const during = (column, period) => `${quoted(column)}:${period}`;

export function combined({ text, filters }) {
  if (!filters.length) return text;
  return [text.trim() && `(${text})`, ...filters.map((each) => each.clause)].filter(Boolean).join(" AND ");
}

const EXAMPLES = [
  ["visa bakery", "Both words, in any columns. Case and accents are ignored"],
  ['"book shop"', "The words side by side"],
  ['city:paris   "Shop name":bakery', "A word in one column"],
  ["status:=paid", "That whole value, exactly"],
  ["bake*", "A word that starts so"],
  ["amount:>100   amount:[10 TO 20]", "Numbers and ranges"],
  ["paid_at:2024-03   paid_at:<2024", "A year, month, day or time"],
  ["note:*", "Rows that have a value"],
  ["a OR b   NOT a   city:(paris OR rome)", "Either, negation and grouping"],
];

export function showHelp(session) {
  const columns = [
    {
      head: "Write",
      show: ([queries]) =>
        h(
          "div.examples",
          queries.split("   ").map((each) => h("code", each)),
        ),
    },
    { head: "To find", show: ([, meaning]) => h("span.wraps", meaning) },
  ];
  const pseudonyms = session.may("lookup")
    ? "In a column of pseudonyms, search for the raw value, such as a card number: it is converted first."
    : "In a column of pseudonyms, your role can search for the pseudonym but not for the raw value.";
  dialog(
    "Search syntax",
    table("Examples", columns, EXAMPLES),
    h("p.muted", pseudonyms, " A redacted value cannot be found."),
  );
}
