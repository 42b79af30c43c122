"""How `release` and `status` show what has been spent."""

from typing import Any

import polars as pl

from hushlake.cli.output import print_table


def show_budget(budget: dict[str, Any]) -> None:
    def format_cost(cost: dict[str, float]) -> str:
        return f"epsilon {cost['epsilon']:.6g}, delta {cost['delta']:.6g}"

    if "problem" in budget:
        print(f"Budget: needs attention. {budget['problem']}")
        return
    print(
        f"Budget: spent {format_cost(budget['spent'])} of {format_cost(budget['total'])}; "
        f"{format_cost(budget['remaining'])} left."
    )
    if "spent_share" in budget:
        print(
            f"Gaussian composition: {budget['spent_share']:.1%} is used. Each amount is the cost of one "
            "equivalent release, so they do not add up."
        )
    if periods := budget.get("per_period"):
        print(
            f"Budget that protects a {periods['protects']}, not a person: "
            f"{format_cost(periods['total'])} for each."
        )
        for label, cost in list(periods["spent"].items())[-5:]:
            print(f"  {label}: spent {format_cost(cost)}")
    if periods or budget["lifetime_total"] != budget["spent"]:
        print(f"Lifetime total for a person, over both budgets: {format_cost(budget['lifetime_total'])}.")


def show_releases(releases: dict[str, Any]) -> None:
    rows = [
        {
            "release": name if release["declared"] else f"{name} (no longer declared)",
            "released_at": release["released_at"] or "not yet",
            "periods": " to ".join(dict.fromkeys(release["periods"][:1] + release["periods"][-1:])),
            **release["spent"],
        }
        for name, release in releases.items()
    ]
    if rows:
        print_table(pl.DataFrame(rows))
