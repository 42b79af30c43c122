import { h } from "./dom.js";
import { cost, delta, epsilon } from "./format.js";
import { card, empty } from "./widgets.js";

/** The budget as a bar: what is spent, and what a release under review would add. */
export function gauge({ total, spent, spent_share: spentShare }, more = 0) {
  const label = `Epsilon spent: ${epsilon(spent.epsilon)} of ${epsilon(total.epsilon)}`;
  const part = (kind, amount) => amount > 0 && h(kind, { "--share": Math.min(amount / total.epsilon, 1) });
  if (spentShare !== undefined) {
    const shareLabel = `Budget used: ${Math.round(spentShare * 100)}%`;
    return h("div.gauge", { role: "img", "aria-label": shareLabel }, part("i", spentShare * total.epsilon));
  }
  return h("div.gauge", { role: "img", "aria-label": label }, part("i", spent.epsilon), part("i.more", more));
}

export function budgetCard(budget) {
  const { total, spent, remaining, per_period: periods } = budget;
  if (!total.epsilon && !periods) {
    return empty(
      "No privacy budget",
      "The owner sets one in `hushlake.toml`: `budget = { epsilon = 3, delta = 1e-5 }`.",
    );
  }
  return card(
    "Privacy budget",
    h("span.muted", "For the life of the lake. It is never refunded."),
    h(
      "div.body",
      h(
        "div.spread",
        h("p", h("strong.large", `ε ${epsilon(remaining.epsilon)}`), ` left of ${epsilon(total.epsilon)}`),
        h("p.muted", `Spent ${cost(spent)} · δ ${delta(remaining.delta)} left`),
      ),
      gauge(budget),
      budget.composition === "gaussian" &&
        h(
          "p.muted",
          `Gaussian composition: ${(budget.spent_share * 100).toFixed(1)}% is used. Each amount is the cost of one equivalent release, so they do not add up.`,
        ),
      periods &&
        h(
          "p.muted",
          `Recurring reports may also spend ${cost(periods.total)} for each ${periods.protects}, which is a weaker promise. With them, one person's total is ${cost(budget.lifetime_total)}.`,
        ),
    ),
  );
}
