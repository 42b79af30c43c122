import { fetchPage, get, path, post } from "./api.js";
import { h } from "./dom.js";
import { percent, plural, rounded, time } from "./format.js";
import {
  badge,
  card,
  cell,
  chooser,
  empty,
  figures,
  heading,
  load,
  loading,
  notFound,
  notice,
  pager,
  table,
  title,
} from "./widgets.js";

const PAGE = 15;
const VERDICT = ["event", "version", "score", "flagged"];
const KINDS = [
  ["true", "Flagged"],
  ["false", "Passed"],
  ["", "All"],
];

export function decisions(session, asked) {
  const draw = ({ models }) => {
    if (!models.length)
      return empty(
        "No model is live",
        "Train one with `hushlake train MODEL`. It scores the events that follow.",
      );
    const model = asked ? models.find((each) => each.name === asked) : models[0];
    const names = models.map((each) => each.name);
    if (!model) return [h("div", chooser("Model", "decisions", names, asked)), notFound("live model", asked)];
    return [summary(model, models), log(session, model)];
  };
  return [
    heading("Decisions", "What the model made of recent events, and why."),
    loading(() => get("v1/models"), draw),
  ];
}

function summary(model, models) {
  const share = (value) => (value == null ? "–" : percent(value));
  const about = h(
    "span.muted",
    `Version ${model.version} on ${model.table}, trained ${time(model.trained_at)} UTC`,
  );
  return card(
    model.name,
    h(
      "div.actions",
      about,
      chooser(
        "Model",
        "decisions",
        models.map((each) => each.name),
        model.name,
      ),
    ),
    figures([
      ["Threshold", rounded(model.threshold)],
      ["Precision in testing", share(model.precision)],
      ["Recall in testing", share(model.recall)],
      ["PR AUC", rounded(model.pr_auc)],
    ]),
  );
}

function log(session, model) {
  const state = session.state(`decisions ${model.name}`, { flagged: "true", offset: 0 });
  const [list, why] = [h("div"), h("div.why", { "aria-live": "polite" })];

  function run(changes) {
    const { flagged, offset } = Object.assign(state, changes);
    const route = path`v1/models/${model.name}/decisions`;
    const fetchDecisions = async () => {
      const page = await fetchPage((at) => get(route, { flagged, offset: at, limit: PAGE }), offset, PAGE);
      return [page, await session.columns(model.table, page.columns)];
    };
    load(list, fetchDecisions, draw);
  }

  const explain = (row) =>
    load(why, () => post(path`v1/models/${model.name}/explain`, { event: row.event }), explanation);

  function draw([found, catalog]) {
    const kind = ([flagged, label]) =>
      h(
        "button",
        {
          "aria-pressed": flagged === state.flagged,
          "data-key": label,
          onclick: () => run({ flagged, offset: 0 }),
        },
        label,
      );
    const controls = h(
      "div.actions",
      h("div.segments", { role: "group", "aria-label": "Verdict" }, KINDS.map(kind)),
      h("button.button", { "data-key": "refresh", onclick: () => run({ offset: 0 }) }, "Refresh"),
    );
    why.hidden = !found.rows.length;
    if (why.hidden)
      return card(
        "Newest first",
        controls,
        empty("No such decisions yet", "The model scores events that arrive after it is trained."),
      );
    explain(found.rows[0]);
    const about = found.columns.filter((name) => !VERDICT.includes(name) && !found.features.includes(name));
    const columns = [
      {
        head: "Verdict",
        show: (row) => h("button.bare", { "aria-label": `Explain ${row.event}` }, verdict(row)),
      },
      { head: "Score", show: (row) => [h("span.meter", { "--share": row.score }), row.score.toFixed(4)] },
      ...(about.length ? about : ["event"]).map((name) => ({
        head: title(name, catalog.get(name)),
        show: (row) => cell(row[name], catalog.get(name)),
      })),
    ];
    const choosable = (row) => ({
      class: "choosable",
      "aria-current": row === found.rows[0],
      onclick: ({ currentTarget: line }) => {
        for (const each of line.parentNode.children) each.ariaCurrent = each === line;
        explain(row);
        why.scrollIntoView({ block: "nearest" });
      },
    });
    return card(
      "Newest first",
      controls,
      table("Decisions", columns, found.rows, choosable),
      pager(found.total, found.offset, PAGE, (offset) => run({ offset })),
    );
  }

  run({});
  return h("div.split", list, why);
}

const verdict = ({ flagged }) => (flagged ? badge("bad", "Flagged") : badge("plain", "Passed"));

function explanation(found) {
  const most = Math.max(...found.features.map((each) => Math.abs(each.contribution))) || 1;
  const reason = ({ feature, value, contribution }) =>
    h(
      "li",
      h(
        "span",
        h("span.value", { title: feature }, feature),
        h("small", value === null ? "no value" : rounded(value)),
      ),
      h("span.push", h(contribution > 0 ? "i.up" : "i.down", { "--share": Math.abs(contribution) / most })),
      h(
        "span.numeric",
        contribution.toLocaleString("en-US", {
          signDisplay: "exceptZero",
          minimumFractionDigits: 2,
          maximumFractionDigits: 2,
        }),
      ),
    );
  return card(
    found.flagged ? "Why it was flagged" : "Why it passed",
    h("span.muted.value", { title: found.event }, found.event),
    h(
      "div.body",
      h(
        "p",
        "Version ",
        found.version,
        " scored it ",
        h("strong", found.score.toFixed(4)),
        `, and flags from ${rounded(found.threshold)}.`,
      ),
      h("ol.reasons", found.features.map(reason)),
      found.withheld > 0 &&
        notice("info", `Your role may not see ${plural(found.withheld, "more feature")}.`),
      h(
        "small",
        "Each bar is what a feature added to the log-odds: to the right towards a flag, to the left away from one.",
      ),
    ),
  );
}
