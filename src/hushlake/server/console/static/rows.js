// A page of search results, and one row in full.

import { path, post } from "./api.js";
import { fill, h } from "./dom.js";
import { isRedacted } from "./facets.js";
import { action, allNumbers, button, cell, dialog, iconButton, table, title } from "./widgets.js";

export function rows(session, name, state, found, catalog, run) {
  const column = (each) => {
    const about = catalog.get(each);
    const sorted = state.sort?.column === each ? state.sort.order : null;
    const next = { null: "ascending", ascending: "descending" }[sorted];
    const onclick = () => run({ sort: next && { column: each, order: next }, offset: 0 });
    const label = title(each, about);
    return {
      head: about?.type === "json" ? label : h("button.sort", { onclick, "data-key": `sort ${each}` }, label),
      show: (row) => cell(row[each], about),
      numeric: allNumbers(found.rows, each),
      sorted,
    };
  };
  const opener = {
    head: h("span.unseen", "Open"),
    show: (row, at) =>
      iconButton("open", `Open row ${state.offset + at + 1}`, () =>
        open(session, name, found.columns, row, catalog),
      ),
  };
  const shown = found.columns.filter((each) => state.redacted || !isRedacted(catalog.get(each)));
  return table("Matching rows", [opener, ...shown.map(column)], found.rows);
}

function open(session, name, columns, row, catalog) {
  const errors = h("div");
  const entry = (column) => {
    const [value, about] = [row[column], catalog.get(column)];
    const place = h("dd", cell(value, about && { action: about.action }));
    const decrypt = action(errors, async () => {
      const { values } = await post(path`v1/tables/${name}/decrypt`, { column, values: [value] });
      fill(place, cell(values[0]));
    });
    if (value !== null && about?.action === "encrypt" && session.may("decrypt")) {
      place.append(button("plain", decrypt, "Decrypt", h("span.unseen", ` ${column}`)));
    }
    return [h("dt", column), place];
  };
  dialog(`A row of ${name}`, errors, h("dl.record", columns.map(entry)));
}
