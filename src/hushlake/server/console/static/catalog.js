import { get } from "./api.js";
import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { badge, card, empty, figures, heading, loading, table } from "./widgets.js";

const TREATMENTS = new Map([
  ["spans", ["plain", "Scanned", "Personal data inside a cell is masked"]],
  ["redact", ["good", "Redacted", "The whole cell is replaced"]],
  ["label", ["good", "Labelled", "Replaced by the name of its type"]],
  ["drop", ["good", "Dropped", "Never stored"]],
  ["pseudonym", ["info", "Pseudonym", "A keyed code, the same for the same value"]],
  ["encrypt", ["info", "Encrypted", "A role with the right can decrypt it"]],
  ["partial", ["warn", "Partly masked", "A part of the value stays readable"]],
  ["generalise", ["warn", "Generalised", "Made coarser"]],
  ["keep", ["warn", "Kept", "Stored as it came, unscanned"]],
  ["detect", ["warn", "Detected only", "Personal data is found, and not masked"]],
]);

export function catalog(session) {
  const none = empty(
    "No tables yet",
    "This role has no table. The owner adds one with `hushlake init SOURCE`.",
  );
  return [
    heading("Catalog", "What each table holds, and what is done to each column before it is stored."),
    loading(
      () => get("v1/catalog"),
      ({ tables }) => (tables.length ? tables.map((each) => entry(session, each)) : none),
    ),
  ];
}

function entry(session, { name, rows, columns }) {
  const masked = columns.reduce((sum, column) => sum + (column.cells_masked ?? 0), 0);
  const link = h("a.button", { href: `#/search/${encodeURIComponent(name)}` }, "Search this table");
  const shown = [
    {
      head: "Column",
      show: (each) => [h("strong", each.name), each.role && [" ", badge("outline", each.role)]],
    },
    { head: "Type", show: (each) => h("span.muted", each.type) },
    { head: "Personal data", show: (each) => (each.pii ? h("code", each.pii) : h("span.null", "–")) },
    { head: "Treatment", show: (each) => badge(...treatment(each)) },
    { head: "What that means", show: (each) => h("span.muted", treatment(each)[2]) },
    rows !== null && {
      head: "Found inside",
      numeric: true,
      show: (each) => (each.cells_masked ? plural(each.cells_masked, "cell") : h("span.null", "–")),
    },
  ];
  const totals = [
    rows !== null && ["Rows", count(rows)],
    ["Columns", count(columns.length)],
    ["Columns of personal data", count(columns.filter((column) => column.pii).length)],
    rows !== null && ["Other cells with personal data", count(masked)],
  ];
  return card(
    name,
    session.may("search") && link,
    figures(totals.filter(Boolean)),
    table(`Columns of ${name}`, shown.filter(Boolean), columns),
  );
}

function treatment({ action }) {
  if (!action) return ["plain", "Not settled", "The first run decides"];
  const [name, ...argument] = action.split(":");
  const [tone, label, meaning] = TREATMENTS.get(name) ?? ["plain", name, ""];
  return [tone, argument.length ? `${label}: ${argument.join(":")}` : label, meaning];
}
