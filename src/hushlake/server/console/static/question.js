// The form for a new release. Nothing can be spent until this question's noise is on show.

import { get } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { isRedacted } from "./facets.js";
import { count, epsilon } from "./format.js";
import { confirmSpending, describePrice, describeQuestion, expectedNoise, fetchQuote, preview } from "./spend.js";
import {
  button,
  card,
  empty,
  field,
  heading,
  iconButton,
  input,
  load,
  loading,
  notice,
  problem,
  select,
} from "./widgets.js";

const PAUSE_MS = 300;
const KINDS = [
  ["count", "Count of rows"],
  ["people", "Count of people"],
  ["sum", "Sum"],
  ["mean", "Mean"],
  ["median", "Median"],
  ["std", "Standard deviation"],
];
const LIMITS = [
  ["private", "Chosen privately, to fit the data"],
  ["given", "Given by me"],
];
const sqlName = (name) => `"${name.replaceAll('"', '""')}"`;
const number = (attributes) => input({ type: "number", step: "any", required: true, ...attributes });

export function question(session, made) {
  const draw = ({ budget, quota, tables }) => {
    if (!tables.length)
      return empty("No table to ask", "Private statistics need a loaded table with a `person` column.");
    const place = h("div");
    const show = (name) => {
      const onchange = (event) => show(event.target.value);
      const choice = select(
        tables.map((each) => each.name),
        name,
        { onchange, "data-key": "table" },
      );
      fill(
        place,
        form(
          tables.find((each) => each.name === name),
          choice,
          quota ?? budget,
          made,
        ),
      );
    };
    show(tables[0].name);
    return place;
  };
  const back = h("a.button", { href: "#/statistics" }, "Back to releases");
  return [
    heading(
      "New release",
      "Shape the question and watch its noise. Nothing is spent until you confirm.",
      back,
    ),
    loading(() => get("v1/budget"), draw),
  ];
}

/** Groupings, as `[SQL, label]`. */
function groupings(columns) {
  return columns.flatMap(({ name, type, role }) => {
    if (role === "person" || role === "id" || type === "json" || type === "float") return [];
    if (type !== "timestamp") return [[sqlName(name), name]];
    return [
      [`hour(${sqlName(name)}) AS hour`, `Hour of ${name}`],
      [`CAST(${sqlName(name)} AS DATE) AS day`, `Day of ${name}`],
    ];
  });
}

function metricRow(numeric, remove) {
  const kind = select(numeric.length ? KINDS : KINDS.slice(0, 2), "count", { onchange: () => settle() });
  const [column, low, high] = [select(numeric), number({ value: 0 }), number()];
  const values = h("fieldset", field("Of", column), field("Lowest", low), field("Highest", high));
  const settle = () => (values.hidden = values.disabled = ["count", "people"].includes(kind.value));
  settle();
  return {
    element: h(
      "div.metric",
      field("Metric", kind),
      values,
      iconButton("close", "Remove this metric", remove),
    ),
    text: () =>
      values.hidden
        ? kind.value
        : [kind.value, sqlName(column.value), low.valueAsNumber, high.valueAsNumber].join(":"),
  };
}

function form(table, tableChoice, budget, made) {
  const usable = table.columns.filter((each) => !isRedacted(each) && each.action !== "drop");
  const numeric = usable
    .filter((each) => ["int", "float"].includes(each.type) && !each.role)
    .map((each) => each.name);
  const by = select([["", "Nothing: one total"], ...groupings(usable)], "");
  const groups = h("textarea", { rows: 2, spellcheck: "false" });
  const where = input();
  // A fixed default limit would cut some tables' totals to a fraction, so by default the release finds its own.
  const limit = select(LIMITS, "private");
  const most = number({ value: 20, min: 1, step: 1 });
  const amount = number({ value: epsilon(Math.min(0.25, budget.remaining.epsilon) || 0.25), min: 1e-6 });
  const listing = field(
    "Groups to report",
    groups,
    "One a line. Left empty, they are found privately, and small ones are withheld.",
  );
  const [metrics, list, outlook] = [new Set(), h("div.stack"), h("div.body", { "aria-live": "polite" })];
  let timer,
    edition = 0;

  function addMetric() {
    const row = metricRow(numeric, () => {
      metrics.delete(row);
      row.element.remove();
      changed();
    });
    metrics.add(row);
    list.append(row.element);
  }

  function wanted() {
    const listed = groups.value
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
    return {
      table: table.name,
      epsilon: amount.valueAsNumber,
      by: by.value ? [by.value] : [],
      metrics: [...metrics].map((row) => row.text()),
      where: where.value.trim() || null,
      public_partitions: by.value && listed.length ? listed : null,
    };
  }

  function changed() {
    listing.hidden = !by.value;
    edition += 1;
    outlook.querySelector("button")?.setAttribute("disabled", "");
    outlook.ariaBusy = "true";
    clearTimeout(timer);
    timer = setTimeout(forecast, PAUSE_MS);
  }

  function forecast() {
    const [open, shown, rows] = [wanted(), edition, most.valueAsNumber];
    const limited = { question: { ...open, max_contributions: rows } };
    const asked = limit.value === "given" ? limited : { question: open };
    const estimate = `An estimate, for a limit of ${count(rows)} rows a person. The limit that is chosen may differ, and the noise with it.`;
    const draw = (found) => {
      if (!found) return h("p.muted", "Fill in the numbers to see the noise.");
      const [{ noise }, quote] = found;
      const details = () => [describeQuestion(asked.question), describePrice(quote)];
      const review = button("primary", () => confirmSpending(asked, quote, details(), made), "Release…");
      review.disabled = shown !== edition;
      return [
        expectedNoise(noise),
        asked !== limited && notice("info", estimate),
        h("hr"),
        describePrice(quote),
        review,
      ];
    };
    load(
      outlook,
      () => element.checkValidity() && Promise.all([preview(limited), fetchQuote(asked)]),
      draw,
      (message) => fill(outlook, problem(message)),
    );
  }

  const element = h(
    "form.card",
    { oninput: changed, onsubmit: (event) => event.preventDefault() },
    h(
      "div.body",
      h("h2", "What to ask"),
      h("div.pair", field("Table", tableChoice), field("Group by", by)),
      listing,
      list,
      h(
        "div",
        button("plain", () => (addMetric(), changed()), icon("plus"), "Add a metric"),
      ),
      field("Only rows where", where, "Optional SQL, such as `amount > 10`."),
    ),
    h(
      "div.body",
      h("h2", "How much one person may count"),
      h(
        "p.muted",
        `A person is one value of ${table.person}. A higher limit on their rows cuts less of the data, and adds more noise.`,
      ),
      h(
        "div.pair",
        field("Limit", limit),
        field(
          "Most rows per person",
          most,
          "If the limit is chosen privately, this is only your guess for the estimate.",
        ),
      ),
    ),
    h(
      "div.body",
      h("h2", "What to spend"),
      h("div.pair", field("Epsilon", amount, "Twice as much gives about half the noise.")),
    ),
  );
  addMetric();
  changed();
  return h("div.split", element, h("div.why", card("Expected noise", null, outlook)));
}
