// Matches over time, as bars. The chart is one stop for Tab, and the arrow keys move along it.

import { h } from "./dom.js";
import { count, inTimezone, plural } from "./format.js";

const MOST_BARS = 190;
const UNITS = [
  { name: "day", length: 10, step: (date) => date.setUTCDate(date.getUTCDate() + 1) },
  { name: "month", length: 7, step: (date) => date.setUTCMonth(date.getUTCMonth() + 1) },
  { name: "year", length: 4, step: (date) => date.setUTCFullYear(date.getUTCFullYear() + 1) },
];

/** Counts by the finest unit that fits, with a zero for each quiet period. */
function periods(days) {
  let counts;
  for (const unit of UNITS) {
    const label = (day) => day.slice(0, unit.length);
    const [date, last] = [days[0], days.at(-1)].map(({ day }) => new Date(label(day)));
    counts = new Map();
    for (; date <= last && counts.size <= MOST_BARS; unit.step(date))
      counts.set(label(date.toISOString()), 0);
    const fits = counts.size <= MOST_BARS;
    if (!fits) counts.clear();
    for (const each of days) counts.set(label(each.day), (counts.get(label(each.day)) ?? 0) + each.count);
    if (fits) return [unit.name, [...counts]];
  }
  return ["year that has any", [...counts]];
}

/** `choose(period)` narrows the search. `timezone` is null for a column of dates. */
export function trend(found, timezone, choose) {
  const days = found.filter((each) => each.day).sort((a, b) => (a.day < b.day ? -1 : 1));
  if (!days.length) return null;
  const [unit, counts] = periods(days);
  const most = Math.max(...counts.map(([, each]) => each));
  const resting = inTimezone(`Rows per ${unit}`, timezone);
  const readout = h("span", resting);
  const bar = ([period, rows], at) => {
    const label = `${period}: ${plural(rows, "row")}`;
    const tell = () => (readout.textContent = label);
    const attributes = { "aria-label": label, tabindex: at ? -1 : 0, onpointerenter: tell, onfocus: tell };
    return h(
      "button",
      { ...attributes, onclick: () => choose(period) },
      rows > 0 && h("i", { "--share": rows / most }),
    );
  };
  const onkeydown = (event) => {
    const [from, all] = [event.target, event.currentTarget.children];
    const moves = {
      ArrowLeft: from.previousSibling,
      ArrowRight: from.nextSibling,
      Home: all[0],
      End: all[all.length - 1],
    };
    if (moves[event.key]) event.preventDefault();
    moves[event.key]?.focus();
  };
  const rest = () => (readout.textContent = resting);
  const group = { role: "group", "aria-label": resting, onkeydown, onpointerleave: rest, onfocusout: rest };
  return h(
    "figure.trend",
    h("figcaption", readout, h("span", `peak ${count(most)}`)),
    h("div.bars", group, counts.map(bar)),
    h("div.axis", h("span", counts[0][0]), counts.length > 1 && h("span", counts.at(-1)[0])),
  );
}
