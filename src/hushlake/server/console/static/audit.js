import { fetchPage, get } from "./api.js";
import { fill, h } from "./dom.js";
import { exact, time } from "./format.js";
import { badge, button, empty, field, heading, input, load, pager, select, table } from "./widgets.js";

const PAGE = 50;
const NO_FILTERS = { who: "", action: "", table: "", outcome: "", first_day: "", last_day: "" };

export function audit(session) {
  const state = session.state("audit", { ...NO_FILTERS });
  const results = h("div");
  const outcomes = [
    ["", "Any"],
    ["ok", "Done"],
    ["refused", "Refused"],
  ];
  const optionLists = Object.fromEntries(
    ["who", "action", "table"].map((name) => [name, h("datalist", { id: `audit-${name}` })]),
  );
  const createNameInput = (name, placeholder) =>
    input({ value: state[name], placeholder, list: optionLists[name].id });
  const createDayInput = (name) => input({ type: "date", value: state[name], max: "9999-12-31" });
  const controls = {
    who: createNameInput("who", "Anyone"),
    action: createNameInput("action", "Any"),
    table: createNameInput("table", "Any"),
    outcome: select(outcomes, state.outcome, { onchange: () => filter({}) }),
    first_day: createDayInput("first_day"),
    last_day: createDayInput("last_day"),
  };

  /** Apply the controls' current values. A changed filter returns to the first page. */
  function filter(changes, offset = 0) {
    for (const [name, control] of Object.entries(controls)) {
      control.value = changes[name] ?? control.value.trim();
      if (control.value !== state[name]) offset = 0;
      state[name] = control.value;
    }
    const parameters = { ...state, limit: PAGE };
    const fetchAt = (at) => get("v1/audit", { ...parameters, offset: at });
    load(results, () => fetchPage(fetchAt, offset, PAGE), draw);
  }

  function draw({ total, entries, options, offset }) {
    for (const [name, list] of Object.entries(optionLists)) {
      const createOption = (value) => h("option", { value });
      fill(list, options[name].map(createOption));
    }
    if (!total) return empty("No entries match", "A filter must equal the whole name or action.");
    const createLink = (entry, name, value) =>
      h(
        "button.link",
        {
          title: "Show only these",
          "data-key": `${name} ${entry.n} ${value}`,
          onclick: () => filter({ [name]: value }),
        },
        value,
      );
    const narrowing = (head, name) => ({
      head,
      show: (entry) =>
        entry[name]
          ?.split(name === "table" ? ", " : undefined)
          .map((value, index) => [index > 0 && ", ", createLink(entry, name, value)]),
    });
    const detail = ([name, value]) =>
      h("span", h("span.muted", name.replaceAll("_", " ")), " ", exact(value));
    const columns = [
      { head: "No.", numeric: true, show: (entry) => h("span.muted", entry.n) },
      { head: "When (UTC)", show: (entry) => time(entry.at) },
      narrowing("Who", "who"),
      narrowing("Action", "action"),
      narrowing("Table", "table"),
      {
        head: "Outcome",
        show: ({ outcome }) =>
          outcome === "ok"
            ? badge("good", "Done")
            : badge("bad", outcome === "refused" ? "Refused" : outcome),
      },
      { head: "Details", show: (entry) => h("div.details", Object.entries(entry.details).map(detail)) },
    ];
    const pages = pager(total, offset, PAGE, (next) => filter({}, next));
    return h("section.card", table("Audit entries", columns, entries), pages);
  }

  const onsubmit = (event) => {
    event.preventDefault();
    filter({});
  };
  filter({});
  return [
    heading("Audit log", "Who did what, and what was refused. It holds no raw values."),
    h(
      "form.filters",
      { onsubmit },
      field("Who", controls.who),
      field("Action", controls.action),
      field("Table", controls.table),
      field("Outcome", controls.outcome),
      field("First day (UTC)", controls.first_day),
      field("Last day (UTC)", controls.last_day),
      Object.values(optionLists),
      h(
        "div.actions",
        h("button.button.primary", "Filter"),
        button("plain", () => filter(NO_FILTERS), "Clear"),
      ),
    ),
    results,
  ];
}
