// One release: a chart for each metric, then its numbers and how it was made.

import { download, path } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { cost, count, isNumber, named, rounded, time } from "./format.js";
import { action, button, card, empty, notice, pager, table } from "./widgets.js";

const MOST_CHARTED = 31;
const PAGE = 25;

export function title({ name, period, keys, metrics }) {
  const described = (metrics.join(", ") || "Groups") + (keys.length ? ` by ${keys.join(", ")}` : "");
  return (name ?? described) + (period ? ` · ${period}` : "");
}

export function release(found) {
  const { id, keys, metrics, rows } = found;
  const errors = h("div");
  const save = action(errors, () => download(`release-${id}.png`, path`v1/releases/${id}/chart`));
  const charted = rows.slice(0, MOST_CHARTED);
  const facts = [
    `Released ${time(found.released_at)} UTC`,
    `cost ${cost(found.cost)}`,
    found.where && `where ${found.where}`,
  ];
  return card(
    title(found),
    id !== undefined &&
      rows.length > 0 &&
      metrics.length > 0 &&
      button("plain", save, icon("download"), "Save chart"),
    h(
      "div.body",
      h("p.muted", facts.filter(Boolean).join(" · ")),
      errors,
      found.outdated &&
        notice(
          "warn",
          "Its declaration was edited after this was released. These numbers answer the old one.",
        ),
      found.warnings.map((text) => notice("warn", text)),
      rows.length > 0 &&
        metrics.length > 0 && [
          h(
            "div.charts",
            metrics.map((metric) => chart(metric, keys, charted, warningMark(found, metric))),
          ),
          h(
            "small",
            "Whiskers are 95% intervals.",
            rows.length > charted.length &&
              ` The charts show the first ${charted.length} of ${count(rows.length)} groups.`,
          ),
        ],
    ),
    rows.length
      ? numbers(found)
      : empty(
          "No group was large enough",
          "Small groups are withheld to protect the people in them. List the groups, or use broader ones.",
        ),
    h("details.body", h("summary", "How it was made"), h("pre", found.explain)),
  );
}

function warningMark(found, metric) {
  const title = Object.hasOwn(found.column_warnings, metric) && found.column_warnings[metric].join(" ");
  return title && h("abbr", { title }, " (!)");
}

function chart(metric, keys, rows, mark) {
  const ends = (row) => [row[`${metric}_low`], row[metric], row[`${metric}_high`]];
  const all = rows.flatMap(ends).filter(isNumber).map(Number);
  const [least, most] = [Math.min(0, ...all), Math.max(0, ...all)];
  const place = (value) => (Number(value) - least) / (most - least || 1);
  const span = (kind, from, to) => h(kind, { "--from": place(from), "--share": place(to) - place(from) });
  const line = (row) => {
    const [low, value, high] = ends(row);
    const label = keys.map((key) => named(row[key])).join(" · ") || "All";
    return [
      h("span.value", { title: label }, label),
      h(
        "span.track",
        value !== null && [
          span("i", Math.min(0, Number(value)), Math.max(0, Number(value))),
          span("b", low ?? least, high ?? most),
        ],
      ),
      h("span.numeric", rounded(value)),
    ];
  };
  return h("figure.intervals", h("figcaption", metric, mark), h("div", rows.map(line)));
}

function numbers(found) {
  const { keys, metrics, rows } = found;
  const interval = (row, metric) =>
    h("span.muted", `${rounded(row[`${metric}_low`])} to ${rounded(row[`${metric}_high`])}`);
  const columns = [
    ...keys.map((key) => ({ head: key, show: (row) => h("span.value", named(row[key])) })),
    ...metrics.flatMap((metric) => [
      { head: metric, numeric: true, show: (row) => [rounded(row[metric]), warningMark(found, metric)] },
      { head: "95% interval", numeric: true, show: (row) => interval(row, metric) },
    ]),
  ];
  const place = h("div");
  const show = (offset) =>
    fill(
      place,
      table("Released values", columns, rows.slice(offset, offset + PAGE)),
      rows.length > PAGE && pager(rows.length, offset, PAGE, show),
    );
  show(0);
  return place;
}
