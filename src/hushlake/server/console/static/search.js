import { ApiError, download, fetchPage, path, post } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { facets, isRedacted, suggestFacets } from "./facets.js";
import { inTimezone, plural } from "./format.js";
import { rows } from "./rows.js";
import { combined, during, showHelp } from "./syntax.js";
import { trend } from "./trend.js";
import {
  action,
  button,
  card,
  chooser,
  empty,
  heading,
  input,
  load,
  notFound,
  notice,
  pager,
  problem,
} from "./widgets.js";

const PAGE = 25;
const SAMPLE = 300;

/** Remove the facets, filters and sort whose column is not in `columns`, and return those columns' names. */
function removeMissingColumns(state, columns) {
  const used = [...state.facets, ...[...state.filters, state.sort ?? []].flat().map(({ column }) => column)];
  const missing = [...new Set(used)].filter((column) => !columns.includes(column));
  state.facets = state.facets.filter((column) => columns.includes(column));
  state.filters = state.filters.filter(({ column }) => columns.includes(column));
  if (missing.includes(state.sort?.column)) state.sort = null;
  return missing;
}

export function search(session, asked) {
  const { tables } = session.me;
  if (!tables.length)
    return [heading("Search"), empty("No table to search", "The owner can grant this role one.")];
  const name = asked || tables[0];
  if (!tables.includes(name))
    return [heading("Search", null, chooser("Table", "search", tables, name)), notFound("table", name)];
  const route = path`v1/tables/${name}/search`;
  // It changes only when a search succeeds, so it always describes the rows on show and the export.
  const state = session.state(`search ${name}`, {
    text: "",
    filters: [],
    sort: null,
    offset: 0,
    facets: null,
  });
  const box = input({
    type: "search",
    value: state.text,
    "aria-label": "Query",
    placeholder: "Words, or column:value",
    oninput: () => markOutdated(),
  });
  const [errors, results] = [h("div"), h("div.stack")];
  const announced = h("span.unseen", { role: "status" });
  const outdated = h("p.muted", { hidden: true }, "The rows below are for the previous query. Press Enter.");
  const exportStatus = h("div");
  let catalog, found, lastSearch;

  const request = ({ text, filters, sort }) => ({
    query: combined({ text, filters }),
    sort: sort ? [(sort.order === "descending" ? "-" : "") + sort.column] : [],
  });

  const markOutdated = () => (outdated.hidden = !found || box.value === state.text);

  /** Counts are fetched with every page, since the table can change between two requests. */
  async function fetchResults(next) {
    if (!next.facets) {
      const sample = await post(route, { limit: SAMPLE });
      next.facets = suggestFacets(sample, await session.columns(name, sample.columns));
    }
    const body = { ...request(next), limit: PAGE, facets: next.facets, trend: true };
    try {
      return await fetchPage((offset) => post(route, { ...body, offset }), next.offset, PAGE);
    } catch (error) {
      if (!(error instanceof ApiError) || error.status !== 400) throw error;
      const removedColumns = removeMissingColumns(next, (await post(route, { limit: 0 })).columns);
      if (!removedColumns.length) throw error;
      return { ...(await fetchResults(next)), removedColumns };
    }
  }

  /** Every control searches for the text that is in the box now, whether or not it was submitted. */
  function run(changes) {
    const next = { ...state, ...changes, text: box.value };
    if (next.text !== state.text) next.offset = 0;
    const fetchAll = async () => {
      const page = await fetchResults(next);
      return [page, await session.columns(name, page.columns)];
    };
    let succeeded = false;
    const showResults = (answer) => {
      [found, catalog] = answer;
      Object.assign(state, next, { offset: found.offset });
      succeeded = true;
      markOutdated();
      announced.textContent = `Found ${plural(found.total, "row")}`;
      return draw();
    };
    const keepRows = (message) => {
      outdated.hidden = true;
      fill(errors, problem(`${message} The rows below are from the search before.`));
    };
    fill(errors);
    fill(exportStatus);
    lastSearch = load(results, fetchAll, showResults, found && keepRows).then(() => succeeded);
    return lastSearch;
  }

  /** Search again first, so that the file holds the rows on screen for the query in the box. */
  async function exportRows() {
    await lastSearch;
    if (!(await run({}))) return;
    const headers = await download(`${name}.csv`, path`v1/tables/${name}/export`, request(state));
    const rowCount = Number(headers.get("x-row-count"));
    fill(exportStatus, notice("good", `Saved ${plural(rowCount, "row")} to ${name}.csv.`));
  }

  function toggle(filter) {
    const others = state.filters.filter((each) => each.clause !== filter.clause);
    run({ filters: others.length < state.filters.length ? others : [...others, filter], offset: 0 });
  }

  function draw() {
    const chip = (filter) =>
      h(
        "button.chip",
        { onclick: () => toggle(filter), "aria-label": `Remove the filter ${filter.label}` },
        h("span.value", filter.label),
        icon("close"),
      );
    const hint = combined(state)
      ? "Try fewer words, or remove a filter."
      : "The table is empty. `hushlake run` loads it.";
    return [
      state.filters.length > 0 && h("div.actions", state.filters.map(chip)),
      found.removedColumns?.length > 0 &&
        notice(
          "warn",
          `No longer available: ${found.removedColumns.join(", ")}. Its facets, filters and sorting were removed.`,
        ),
      found.note && notice("info", found.note),
      found.total
        ? h("div.results", matches(), facets(state, found, catalog, { run, toggle }))
        : empty("No rows match", hint),
    ];
  }

  function matches() {
    const { time_column: column, timezone } = found;
    const narrow = (period) =>
      toggle({ column, clause: during(column, period), label: inTimezone(`${column}: ${period}`, timezone) });
    const redacted = found.columns.filter((each) => isRedacted(catalog.get(each))).length;
    const onchange = (event) => {
      state.redacted = event.target.checked;
      fill(results, draw());
    };
    const reveal = h("input", {
      type: "checkbox",
      checked: Boolean(state.redacted),
      "data-key": "redacted",
      onchange,
    });
    const save = action(errors, exportRows);
    return card(
      plural(found.total, "row"),
      h(
        "div.actions",
        redacted > 0 && h("label.check", reveal, `Show ${plural(redacted, "redacted column")}`),
        h("button.button.plain", { onclick: save, "data-key": "export" }, icon("download"), "Export CSV"),
      ),
      found.trend && trend(found.trend, timezone, narrow),
      rows(session, name, state, found, catalog, run),
      pager(found.total, state.offset, PAGE, (offset) => run({ offset })),
    );
  }

  const onsubmit = (event) => {
    event.preventDefault();
    run({ offset: 0 });
  };
  run({});
  return [
    heading(
      "Search",
      ["The masked rows of ", h("strong", name), "."],
      chooser("Table", "search", tables, name),
    ),
    h(
      "form.query",
      { role: "search", onsubmit },
      h("div.box", icon("search"), box, h("kbd", { "aria-hidden": true }, "/")),
      h("button.button.primary", "Search"),
      button("plain", () => showHelp(session), "Syntax"),
    ),
    announced,
    outdated,
    errors,
    exportStatus,
    results,
  ];
}
