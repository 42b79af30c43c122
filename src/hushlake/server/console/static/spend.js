// What a release would cost and how noisy it would be, and the one place where budget is spent.

import { ApiError, get, post } from "./api.js";
import { gauge } from "./budget.js";
import { h } from "./dom.js";
import { cost, count, epsilon, exact, rough } from "./format.js";
import { action, button, dialog, notice } from "./widgets.js";

const MAX_LISTED_GROUPS = 20;
const SLACK = 1 + 1e-9; // The ledger adds exact fractions, and these are their nearest doubles.

export const preview = (wanted) => post("v1/releases/preview", wanted);

/** What the request would be charged now, which is nothing for a stored answer, and the current budget. */
export async function fetchQuote(request) {
  const [{ charge }, { budget, quota }] = await Promise.all([
    post("v1/releases/price", request),
    get("v1/budget"),
  ]);
  // A role's quota does not cover the first answer to a declared release.
  return { charge, budget, quota: request.name ? null : quota, isFree: charge.epsilon === 0 };
}

export function expectedNoise(noise) {
  const entry = ({ column, margin, unit }) => {
    if (column === "(selection)")
      return [
        h("dt", "Small groups are withheld"),
        h(
          "dd",
          h(
            "small",
            `To appear, a group ${unit}.`,
            unit.endsWith("votes") && " A person's vote is shared among their groups.",
          ),
        ),
      ];
    const perRow = unit === "divide by the rows";
    const reading = perRow ? "at 1,000 rows; less with more" : unit === "absolute" ? "in each group" : unit;
    return [
      h("dt", column),
      h("dd", h("strong.large", `± ${rough(perRow ? margin / 1000 : margin)}`), " ", h("small", reading)),
    ];
  };
  return [
    h("dl.noise", noise.map(entry)),
    h("small", "The noise is within this 95% of the time. What the limit cuts comes on top."),
  ];
}

export function describePrice({ charge, budget, quota, isFree }) {
  if (isFree) return notice("good", "This is already paid for, so it costs nothing.");
  const { remaining } = quota ?? budget;
  const isGaussian = budget.composition === "gaussian";
  if (charge.epsilon > remaining.epsilon * SLACK || (!isGaussian && charge.delta > remaining.delta * SLACK)) {
    const scope = quota ? " for your role" : "";
    return notice("warn", `This costs ${cost(charge)}, and only ${cost(remaining)} is left${scope}. It will be refused.`);
  }
  if (quota && charge.epsilon < quota.min_epsilon)
    return notice("warn", `Your role's minimum is ε ${epsilon(quota.min_epsilon)}. This will be refused.`);
  if (isGaussian) {
    const limit = `. Under Gaussian composition, one release may still cost ε ${epsilon(remaining.epsilon)}.`;
    return [h("p", "It costs ", h("strong", cost(charge)), limit), gauge(budget)];
  }
  const describeRest = (account) =>
    `ε ${epsilon(Math.max(account.remaining.epsilon - charge.epsilon, 0))} of ${epsilon(account.total.epsilon)}`;
  return [
    h("p", "It costs ", h("strong", cost(charge)), `, and leaves ${describeRest(budget)}.`),
    gauge(budget, charge.epsilon),
    quota && h("small", `Your role keeps ${describeRest(quota)}.`),
  ];
}

/** Every setting that decides which rows count and which groups are reported. */
export function describeQuestion(question) {
  const { table, metrics, by, where, public_partitions: groups, partitions_from: groupSource } = question;
  const listGroups = () => {
    const unlistedCount = groups.length - MAX_LISTED_GROUPS;
    const names = groups.slice(0, MAX_LISTED_GROUPS).map(exact).join(", ");
    return unlistedCount > 0 ? `${names} and ${count(unlistedCount)} more` : names;
  };
  const otherGroups = groupSource ? `Those of ${groupSource}` : "Found privately; small ones are withheld";
  const settings = [
    ["Table", table],
    ["Metrics", metrics.join(", ") || "None: the groups alone"],
    ["Rows", where ? `Only where ${where}` : "All"],
    ["Group by", by.join(", ") || "Nothing: one total"],
    by.length > 0 && ["Groups", groups ? listGroups() : otherGroups],
    question.max_contributions && ["Limit", `${count(question.max_contributions)} rows a person`],
  ];
  return h(
    "dl.record",
    settings.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", h("span.value", value))]),
  );
}

/** Ask once more, then release. `onReleased` gets the releases, or the one release of a SQL query. */
export function confirmSpending(request, { charge, isFree }, details, onReleased, route = "v1/releases") {
  const errors = h("div");
  const spend = action(errors, async () => {
    hold(true);
    const response = await post(route, request).finally(() => hold(false));
    box.close();
    onReleased(response.releases ?? response);
  });
  const cancel = button("plain", () => box.close(), "Cancel");
  const label = isFree ? "Show the release" : `Spend ε ${epsilon(charge.epsilon)}`;
  const box = dialog(
    isFree ? "Show the stored release?" : "Spend the budget?",
    details,
    !isFree && h("p.muted", "Spent budget never comes back."),
    errors,
    h("footer", cancel, button("primary", spend, label)),
  );
  // Once the request is sent it cannot be called back, so the dialog stays to tell how it went.
  const hold = (held) => (cancel.disabled = box.querySelector(".icon").disabled = held);
  box.addEventListener("cancel", (event) => cancel.disabled && event.preventDefault());
  cancel.focus();
}

export async function reviewDeclared(declared, onReleased) {
  const request = { name: declared.name };
  const quote = await fetchQuote(request);
  let noise;
  try {
    noise = expectedNoise((await preview(request)).noise);
  } catch (error) {
    // A release that chooses its bounds privately is valid, and has no preview.
    if (!(error instanceof ApiError) || error.status !== 400) throw error;
    noise = [notice("info", "Its noise cannot be shown in advance."), h("small", error.message)];
  }
  const recurring = `Each closed ${declared.every} that is not released yet is charged: ${cost(quote.charge)} in all.`;
  const details = [
    h("p", h("strong", declared.name)),
    describeQuestion(declared),
    noise,
    declared.every && !quote.isFree ? notice("warn", recurring) : describePrice(quote),
  ];
  confirmSpending(request, quote, details, onReleased);
}
