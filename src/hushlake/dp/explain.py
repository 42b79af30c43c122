"""Describe a release's budget allocation, bounds and partition selection, for `Release.explain`."""

from hushlake.dp.blocks import ContributionLimit, TotalLimit
from hushlake.dp.noise import Noise
from hushlake.dp.release_data import BudgetStep, ReleaseData

_PURPOSES = {
    "formats": "choosing the date order or decimal mark that was not given",
    "types": "checking that the cells fit the types that the question needs",
    "bounds": "choosing the bounds that were not given",
    "check": "checking how much the given bounds and the selection left out",
    "selection": "selecting the partitions",
}


def explain_release(release: ReleaseData) -> str:
    query = release.query
    lines = [
        f"This release cost {release.cost}. It protects all rows of any one {release.person}.",
        *(
            [f"With the releases that were planned with it, it costs {query.joint_cost} in all."]
            if query.joint_cost
            else []
        ),
        "",
        "Spent:",
    ]
    lines += [f"  {step.share:6.1%}  {_describe_step(step)}" for step in release.steps]

    lines += ["", "Bounds:"]
    for step in release.steps:
        if step.total_limit:
            lines.append(
                f"  {_format_columns(step)}: {_describe_total_limit(step.total_limit, step.centre)}."
            )
        elif step.limit and step.purpose == "values":
            values = (
                f"; values are clamped to {step.bounds[0]:g} to {step.bounds[1]:g}" if step.bounds else ""
            )
            lines.append(f"  {_format_columns(step)}: {_describe_limit(step.limit)}{values}.")
    lines += [f"  {'Warning: ' if finding.warning else ''}{finding.text}" for finding in release.findings]

    if query.by:
        lines += ["", "Partitions:", f"  {_describe_partitions(release)}"]
    if query.metrics:
        lines += [
            "",
            "Each _low to _high is a 95% interval. It covers the noise, and the estimated effect of bounds "
            "that were chosen privately. It does not cover what given bounds cut."
            if any(finding.columns for finding in release.findings)
            else "Each _low to _high is a 95% interval for the value after bounding. "
            "It covers the noise, not what the bounds cut.",
        ]
    return "\n".join(lines)


def _format_columns(step: BudgetStep) -> str:
    names = step.columns
    return ", ".join(names) if len(names) <= 6 else f"{names[0]} to {names[-1]}"


def _describe_step(step: BudgetStep) -> str:
    description = _PURPOSES.get(step.purpose) or _format_columns(step)
    if step.scale is None:
        return description
    unit = step.total_limit.amount if step.total_limit else 1
    deviation = float(f"{Noise(step.noise, step.scale).deviation * unit:.3g}")
    if step.kind == "quantiles":
        return f"{description}, with {step.noise.capitalize()} noise on a tree of counts"
    return (
        f"{description}, with {step.noise.capitalize()} noise "
        f"(standard deviation {deviation:,g} on each draw)"
    )


def _describe_limit(limit: ContributionLimit) -> str:
    parts = []
    if limit.partitions and (limit.power == 2 or not limit.norm or limit.partitions < limit.norm):
        parts.append(f"in at most {_format_quantity(limit.partitions, 'partition')}")
    if limit.rows:
        parts.append(f"as at most {_format_quantity(limit.rows, 'row')} in a partition")
    if limit.norm and limit.power == 1:
        parts.append(f"as at most {_format_quantity(limit.norm, 'row')} in all")
    elif limit.norm:
        doubled_norm = _format_quantity(2 * limit.norm, "row")
        parts.append(
            f"as at most {_format_quantity(limit.norm, 'row')} in one partition, "
            f"or {doubled_norm} over four (an L2 bound)"
        )
    return "a person counts " + ", and ".join(parts)


def _describe_total_limit(limit: TotalLimit, centre: float) -> str:
    values = f"differences from {centre:,.6g}" if centre else "values"
    scope = (
        "in all"
        if limit.power == 1
        else f"in one partition, or {2 * limit.amount:,.6g} over four (an L2 bound)"
    )
    return f"a person's {values} add up to at most {limit.amount:,.6g} {scope}"


def _format_quantity(number: float, noun: str) -> str:
    return f"{round(number, 1):,g} {noun}{'' if number == 1 else 's'}"


def _describe_partitions(release: ReleaseData) -> str:
    size = _format_quantity(len(release.table), "partition")
    step = next((step for step in release.steps if step.threshold), None)
    if not step:
        return f"{size}, known without the data. Empty ones get noise too; rows outside them are ignored."
    if step.purpose == "selection" and step.limit:
        vote_rule = "spreads one vote over" if step.limit.norm else "has a vote in"
        max_partitions = _format_quantity(step.limit.partitions or 1, "partition")
        requirement = (
            f"{step.threshold:,.0f} noisy votes, where a person {vote_rule} at most {max_partitions}"
        )
    else:
        requirement = f"a noisy count of {step.threshold:,.0f}"
    min_people = release.query.min_people
    return f"{size} selected privately; smaller ones are left out. Each needed {requirement}." + (
        f" None has fewer than {min_people:,} people." if min_people > 1 else ""
    )
