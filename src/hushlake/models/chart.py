"""Draws a model's precision-recall curve and feature importances."""

from collections.abc import Mapping, Sequence
from io import BytesIO

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hushlake.models.metrics import Metrics

BLUE, ORANGE, GREY = "#2563a8", "#d9631e", "#777777"
MAX_FEATURES_SHOWN = 12


def draw_chart(
    curve: Sequence[tuple[float, float]], metrics: Metrics, threshold: float, importance: Mapping[str, float]
) -> bytes:
    names = list(importance)[:MAX_FEATURES_SHOWN]
    labels = [name if len(name) <= 32 else name[:31] + "…" for name in names]
    # Set margins, since a layout engine would draw everything twice.
    figure = Figure(figsize=(11, 4.6))
    gap = 0.12 + 0.025 * max(map(len, labels), default=0)
    curve_axes, importance_axes = figure.subplots(
        1, 2, gridspec_kw={"left": 0.07, "right": 0.98, "top": 0.88, "bottom": 0.11, "wspace": gap}
    )

    recall, precision = zip((0, curve[0][1]), *curve, strict=True)
    curve_axes.step(recall, precision, where="pre", color=BLUE)
    curve_axes.fill_between(recall, precision, step="pre", color=BLUE, alpha=0.08)
    threshold_label = (
        f"Threshold {threshold:.2f}: precision {metrics.precision:.0%}, recall {metrics.recall:.0%}"
    )
    curve_axes.plot(
        metrics.recall, metrics.precision, "o", color=ORANGE, label=threshold_label, clip_on=False
    )
    curve_axes.axhline(
        metrics.test_positives / metrics.test_rows, color=GREY, linestyle=":", label="Guessing"
    )
    curve_axes.set(xlim=(0, 1), ylim=(0, 1.03), xlabel="Recall", ylabel="Precision")
    curve_axes.set_title(
        f"PR-AUC {metrics.pr_auc:.2f}\n{metrics.test_positives:,} positives in {metrics.test_rows:,} "
        f"test rows, from {metrics.split_time:%Y-%m-%d}",
        loc="left",
    )
    curve_axes.yaxis.set_major_formatter(PercentFormatter(1))
    curve_axes.legend(loc="lower left", bbox_to_anchor=(0, 0.04))

    bars = importance_axes.barh(range(len(names)), [importance[name] for name in names], color=BLUE)
    importance_axes.bar_label(bars, fmt="{:.1%}", padding=3)
    importance_axes.set_yticks(range(len(names)), labels, parse_math=False)
    importance_axes.invert_yaxis()
    importance_axes.margins(x=0.15)
    importance_axes.set(xlim=(0, None), xlabel="Share of the gain in training")
    importance_axes.set_title(f"Feature importance\n{len(names)} of {len(importance)} features", loc="left")

    for axes in (curve_axes, importance_axes):
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.spines[["top", "right"]].set_visible(False)
    png = BytesIO()
    figure.savefig(png, format="png", dpi=110)
    return png.getvalue()
