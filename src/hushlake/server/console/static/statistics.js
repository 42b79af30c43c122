import { get, path } from "./api.js";
import { budgetCard } from "./budget.js";
import { h, icon } from "./dom.js";
import { cost, time } from "./format.js";
import { question } from "./question.js";
import { release, title } from "./release.js";
import { reviewDeclared } from "./spend.js";
import { renderSqlEditor } from "./sql.js";
import { action, button, empty, heading, load, loading, notFound, notice } from "./widgets.js";

export function statistics(session, asked) {
  const spends = session.may("spend_budget");
  const state = session.state("statistics", { made: null });
  const made = (releases) => {
    state.made = releases;
    history.pushState(null, "", "#/statistics");
    dispatchEvent(new Event("hashchange"));
  };
  if (asked === "new" && spends) return question(session, made);
  if (asked === "sql" && spends) return renderSqlEditor(session);
  const answers = state.made;
  state.made = null;
  const ask = () => Promise.all([get("v1/budget"), get("v1/releases")]);
  const draw = ([status, { releases }]) => [
    answers && outcome(answers),
    budgetCard(status.budget),
    shelf(status, releases, answers?.at(-1), asked, spends && made),
  ];
  return [
    heading(
      "Private statistics",
      "Figures with enough noise to hide any one person. They are safe to publish.",
      spends && h("a.button.plain", { href: "#/statistics/sql" }, "SQL query"),
      spends && h("a.button.primary", { href: "#/statistics/new" }, icon("plus"), "New release"),
    ),
    loading(ask, draw),
  ];
}

function outcome(answers) {
  if (answers.some((each) => each.fresh)) return notice("good", "Released, and charged to the budget.");
  return notice(
    "info",
    answers.length
      ? "This was released before, so nothing was spent."
      : "No period has closed yet, so nothing was spent.",
  );
}

/** The list of releases beside the one on show: the one just made, the one in the address, or the newest. */
function shelf({ declared }, releases, answer, asked, made) {
  const waiting = declared.filter((each) => each.declared && (!each.released_at || (each.every && made)));
  const [detail, errors] = [h("div"), h("div")];
  const links = releases.map((each) => {
    const onclick = (event) => {
      event.preventDefault();
      history.replaceState(null, "", `#/statistics/${each.id}`);
      show(each);
    };
    const about = h(
      "small",
      `${time(each.released_at).slice(0, 10)} · ${cost({ epsilon: each.cost.epsilon })}`,
    );
    return h(
      "a",
      { href: `#/statistics/${each.id}`, onclick },
      h("strong.value", { title: title(each) }, title(each)),
      about,
    );
  });

  function show(chosen, ask = () => get(path`v1/releases/${chosen.id}`)) {
    links.forEach((link, at) => (link.ariaCurrent = releases[at] === chosen));
    load(detail, ask, release);
  }

  const same = (each) =>
    each.released_at === answer.released_at && title(each) === title(answer) && each.where === answer.where;
  const requested = asked ? releases.find(({ id }) => String(id) === asked) : releases[0];
  if (answer) show(releases.find(same), () => ({ ...answer, id: releases.find(same)?.id }));
  else if (requested) show(requested);
  else if (asked) detail.append(notFound("release", asked));
  else
    detail.append(
      empty(
        "Nothing has been released",
        made
          ? "Start with New release. You see the noise before anything is spent."
          : "Releases of the columns that your role may read will appear here.",
      ),
    );

  const pending = (each) =>
    h(
      "div.spread",
      h(
        "div",
        h("strong.value", { title: each.name }, each.name),
        h("small", each.every ? `Every ${each.every}` : "Not released yet"),
      ),
      made &&
        button(
          "plain",
          action(errors, () => reviewDeclared(each, made)),
          "Review",
          h("span.unseen", ` ${each.name}`),
        ),
    );
  if (!links.length && !waiting.length) return detail;
  return h(
    "div.shelf",
    h(
      "nav",
      { "aria-label": "Releases" },
      links.length > 0 && [h("h2", "Released"), links],
      waiting.length > 0 && [h("h2", "Declared"), waiting.map(pending), errors],
    ),
    detail,
  );
}
