"""Plot a release as a bar chart with one panel per metric and its confidence intervals."""

from dataclasses import dataclass
from pathlib import Path
from textwrap import fill

import numpy as np
import polars as pl
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from hushlake.dp.noise import Floats
from hushlake.dp.release_data import WARNING_MARK, ReleaseData
from hushlake.errors import HushlakeError

MAX_BARS, MAX_HISTOGRAMS = 40, 6
_PRIVATE_COLOR, _TRUE_COLOR, _TEXT_COLOR, _MUTED_COLOR = "#7FA9D6", "#E45716", "#1F2933", "#6B7280"
_UNINFORMATIVE_COLOR = "#ECEEF1"
_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


@dataclass(frozen=True)
class _Panel:
    title: str
    axis_label: str
    labels: list[str]
    value: Floats
    low: Floats
    high: Floats
    true_value: Floats | None
    is_uninformative: np.ndarray
    """True for each bar whose interval spans the metric's entire bounds."""


def plot_release(
    release: ReleaseData, path: str | Path | None, title: str | None, true_values: pl.DataFrame | None
) -> Figure:
    if not release.columns:
        raise HushlakeError("A selection of partitions has no numbers to chart. Aggregate over it first.")
    if path is not None and Path(path).suffix.lower() not in _FORMATS:
        raise HushlakeError(f"A chart's file name must end in one of {', '.join(_FORMATS)}.")
    if true_values is not None and not (
        isinstance(true_values, pl.DataFrame) and len(true_values) == len(release.table)
    ):
        raise HushlakeError("true_values takes the result of table.true_values(release).")
    panels, truncation_note = _build_panels(release, true_values)
    note = f"The bars are differentially private at {release.cost}, for each {release.person}. "
    note += "Whiskers are 95% intervals."
    if any(panel.is_uninformative.any() for panel in panels):
        note += " Grey bars have too few rows to say anything."
    warnings = [f"{WARNING_MARK} {text}" for text in release.warnings]
    footer = "\n".join(fill(line, 135) for line in (note + truncation_note, *warnings))

    # Disable math parsing, since keys and column names may contain dollar signs.
    with rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 10}):
        size = (9, 0.9 + 3 * len(panels) + 0.15 * footer.count("\n"))
        figure = Figure(figsize=size, dpi=130, layout="constrained")
        for axes, panel in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
            _draw_panel(axes, panel)
        if true_values is not None:
            title = "NOT PRIVATE: shows true values. Do not publish." + (f"\n{title}" if title else "")
            figure.axes[0].legend(
                loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0
            )
        if title:
            figure.suptitle(
                title,
                x=0.01,
                ha="left",
                weight="bold",
                color=_TEXT_COLOR if true_values is None else _TRUE_COLOR,
            )
        figure.supxlabel(footer, x=0.01, ha="left", size=8, color=_MUTED_COLOR)
        if path is not None:
            try:
                figure.savefig(path)
            except OSError as error:
                raise HushlakeError(f"Cannot write the chart to {path}: {error.strerror}.") from None
    return figure


def _build_panels(release: ReleaseData, true_values: pl.DataFrame | None) -> tuple[list[_Panel], str]:
    table, keys = release.table, release.keys
    shown_rows, truncation_note = np.arange(len(table)), ""

    def get_values(frame: pl.DataFrame, names: list[str], rows: np.ndarray) -> Floats:
        return np.array([frame.get_column(name).to_numpy()[rows] for name in names], float).ravel()

    def build_panel(
        title: str, axis_label: str, labels: list[str], names: list[str], rows: np.ndarray
    ) -> _Panel:
        value, low, high = (
            get_values(table, [name + suffix for name in names], rows) for suffix in ("", "_low", "_high")
        )
        bounds = next((step.bounds for step in release.steps if names[0] in step.columns), None)
        lower_bound, upper_bound = (
            bounds if bounds and table.schema[names[0]].is_float() else (np.nan, np.nan)
        )
        true_value = None if true_values is None else get_values(true_values, names, rows)
        if names and names[0] in release.column_warnings:
            title += f"  {WARNING_MARK} may be far from the true values: see below"
        return _Panel(
            title,
            axis_label,
            labels,
            value,
            low,
            high,
            true_value,
            (low == lower_bound) & (high == upper_bound),
        )

    def format_label(row: int) -> str:
        text = ", ".join("(missing)" if key is None else str(key) for key in table.row(row)[: len(keys)])
        return (text if len(text) <= 24 else text[:23] + "…") if keys else "all rows"

    ordered = len(keys) == 1 and (table.dtypes[0].is_temporal() or table.dtypes[0].is_numeric())
    if len(table) > (10 * MAX_BARS if ordered else MAX_BARS):
        shown_rows = np.argsort(-get_values(table, release.columns[:1], shown_rows), kind="stable")[:MAX_BARS]
        truncation_note = f" Shown: the {MAX_BARS} largest of {len(table):,} partitions."

    histograms = {step.columns[0]: list(step.columns) for step in release.steps if step.kind == "histogram"}
    bins = {name for names in histograms.values() for name in names}
    panels, labels = [], [format_label(int(row)) for row in shown_rows]
    for name in release.columns:
        if name not in bins:
            panels.append(build_panel(name.replace("_", " ", 1), ", ".join(keys), labels, [name], shown_rows))
        elif names := histograms.get(name):
            parts = [column.rsplit("_", 3) for column in names]
            ranges = [f"{low}–{high}" for _, low, _, high in parts]
            for index in range(min(len(shown_rows), MAX_HISTOGRAMS)):
                title = f"count, where {', '.join(keys)} is {labels[index]}" if keys else "count"
                panels.append(build_panel(title, parts[0][0], ranges, names, shown_rows[index : index + 1]))
            if len(shown_rows) > MAX_HISTOGRAMS:
                truncation_note += f" Histograms are shown for {MAX_HISTOGRAMS} partitions."
    return panels or [build_panel("count", ", ".join(keys), [], [], shown_rows)], truncation_note


def _draw_panel(axes: Axes, panel: _Panel) -> None:
    positions, is_dense = np.arange(len(panel.labels)), len(panel.labels) > MAX_BARS
    axes.bar(positions, panel.value, 0.72, color=_PRIVATE_COLOR, label="private")
    axes.bar(
        positions[panel.is_uninformative],
        panel.value[panel.is_uninformative],
        0.73,
        color=_UNINFORMATIVE_COLOR,
    )
    error_lengths = [panel.value - panel.low, panel.high - panel.value]
    cap_size = 0 if is_dense else 3
    axes.errorbar(
        positions,
        panel.value,
        error_lengths,
        fmt="none",
        ecolor=_TEXT_COLOR,
        elinewidth=0.5 if is_dense else 1.1,
        capsize=cap_size,
    )
    if panel.true_value is not None:
        axes.plot(
            positions,
            panel.true_value,
            "D",
            color=_TRUE_COLOR,
            mec="white",
            mew=0.6,
            ms=3 if is_dense else 6,
            label="true",
        )
    if not np.isfinite(panel.value).any():
        axes.text(0.5, 0.5, "Nothing was released", transform=axes.transAxes, ha="center", color=_MUTED_COLOR)

    step = len(positions) // 20 if is_dense else 1
    labels = panel.labels[::step]
    rotate_labels = max(map(len, labels), default=0) * len(labels) > 85
    axes.set_xticks(
        positions[::step], labels, rotation=45 * rotate_labels, ha="right" if rotate_labels else "center"
    )
    padding = max(4 - len(positions), 0) / 2 + 0.7
    axes.set_xlim(-padding, len(positions) - 1 + padding)
    axes.set_title(panel.title, loc="left", color=_TEXT_COLOR, weight="bold", size=11)
    axes.set_xlabel(panel.axis_label, color=_MUTED_COLOR)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.tick_params(length=0, colors=_TEXT_COLOR)
    axes.grid(axis="y", color="#E5E7EB")
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
