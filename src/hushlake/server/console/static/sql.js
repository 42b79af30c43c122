// The SQL editor. A query is checked and priced first, and runs only after a confirmation.

import { get, post } from "./api.js";
import { fill, h } from "./dom.js";
import { isRedacted } from "./facets.js";
import { count } from "./format.js";
import { release } from "./release.js";
import { confirmSpending, describePrice, expectedNoise } from "./spend.js";
import { button, card, field, heading, input, load, loading, notice, problem } from "./widgets.js";

const ROUTE = "v1/query";

export function renderSqlEditor(session) {
  const draft = session.state("sql", { sql: "", epsilon: 0.5 });
  return [
    heading("SQL query", "One SELECT with aggregates. Joins, subqueries and windows must stay within one person."),
    loading(
      () => get("v1/budget"),
      (status) => renderForm(draft, status.sql_tables),
    ),
  ];
}

function renderForm(draft, tables) {
  const [plan, result] = [h("div"), h("div.stack")];
  const editor = h("textarea.sql", {
    rows: 11,
    required: true,
    spellcheck: "false",
    autocomplete: "off",
    autocapitalize: "off",
    placeholder: `SELECT COUNT(*) AS row_count FROM ${tables.find((table) => !table.public)?.name ?? "events"}`,
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit(),
  });
  editor.value = draft.sql;
  const epsilon = input({ type: "number", min: 0.000001, step: "any", required: true, value: draft.epsilon });

  // Loading nothing also discards the response to a check that is still in flight.
  const clearPlan = () =>
    load(
      plan,
      () => null,
      () => h("p.muted", "Check the query to see its groups and its cost. That spends nothing."),
    );

  function checkQuery(event) {
    event.preventDefault();
    const request = { ...draft };
    const showResult = (answer) => {
      const message = answer.fresh ? "Released, and charged to the budget." : "Stored answer: nothing was spent.";
      fill(result, notice(answer.fresh ? "good" : "info", message), release(answer));
      result.scrollIntoView();
      clearPlan();
    };
    const renderPlan = ([preview, { budget, quota }]) => {
      const quote = { charge: preview.charge, budget, quota, isFree: preview.charge.epsilon === 0 };
      const confirm = () =>
        confirmSpending(request, quote, [h("pre", request.sql), describePrice(quote)], showResult, ROUTE);
      return [describePlan(preview), h("hr"), describePrice(quote), button("primary", confirm, "Run…")];
    };
    load(
      plan,
      () => Promise.all([post(ROUTE, { ...request, dry_run: true }), get("v1/budget")]),
      renderPlan,
      (message) => fill(plan, problem(message)),
    );
  }

  const updateDraft = () => {
    Object.assign(draft, { sql: editor.value, epsilon: epsilon.valueAsNumber });
    clearPlan();
  };
  const form = h(
    "form.card",
    { oninput: updateDraft, onsubmit: checkQuery },
    h(
      "div.body",
      field("SQL", editor, "DuckDB's dialect. Ctrl+Enter checks it."),
      h("div.pair", field("Epsilon", epsilon, "Twice as much gives about half the noise.")),
      h("div", h("button.button.plain", { type: "submit" }, "Check query")),
    ),
    h("details.body", h("summary", "Tables and columns"), h("dl.record", tables.map(describeTable))),
  );
  plan.classList.add("body");
  clearPlan();
  return [h("div.split", form, h("div.why", card("Plan", null, plan))), result];
}

function describeTable(table) {
  const names = table.columns.filter((column) => !isRedacted(column)).map((column) => column.name);
  return [h("dt", table.name, table.public && " (public)"), h("dd", names.join(", "))];
}

function describePlan({ person, tables, keys, aggregates, public_partitions: groupCount, noise, warnings }) {
  const groups = groupCount === null ? "Found privately; small ones are withheld" : `${count(groupCount)}, all public`;
  const entries = [
    ["Tables", tables.join(", ")],
    ["Protects", `Each ${person}`],
    ["Aggregates", aggregates.join(", ") || "None: the groups alone"],
    ["Group by", keys.join(", ") || "Nothing: one total"],
    keys.length > 0 && ["Groups", groups],
  ];
  return [
    h(
      "dl.record",
      entries.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]),
    ),
    noise && expectedNoise(noise),
    warnings.map((text) => notice("warn", text)),
  ];
}
