"""The plots of the sensitivity report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ..sensitivity.outcomes import OUTCOMES
from .page import render_png
from .plots import create_panels

_UNITS = {
    "brightness": "mean luma, 0 to 255",
    "clarity": "variance of the Laplacian",
    "area": "share of the image",
    "aspect_ratio": "width / height",
    "marginalization": "0 at the centre, 1 at a corner",
    "overlap": "share under other boxes",
}
_CAUSE_COLOURS = dict(zip(OUTCOMES[1:], ("#cc79a7", "#f0c94a", "#009e73", "#e6863b", "#9aa3ad"), strict=True))


def format_range(ends: Sequence[float] | None, separator: str = " to ") -> str:
    texts = (f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in ends or ())
    return separator.join(dict.fromkeys(texts)) or "n/a"


def _set_margins(figure: Figure, **margins: float) -> None:
    """Replace the constrained layout, which doubles the time to draw, by fixed margins."""
    figure.set_layout_engine(None)
    figure.subplots_adjust(**margins)


def _draw_causes(axes: Any, feature: dict[str, Any]) -> None:
    """Stack each cause's share of the bucket from the top, so that the stack ends at the recall."""
    box_counts, top = np.maximum(feature["boxes"], 1), np.ones(len(feature["boxes"]))
    edges = (np.arange(len(top))[:, None] + [-0.4, 0.4]).ravel()
    for cause, colour in _CAUSE_COLOURS.items():
        bottom = top - np.array(feature["outcomes"][cause]) / box_counts
        # One polygon for all five bars, with no height in the gaps, draws faster than a patch for each.
        upper, lower = (np.stack([ends, np.ones(len(ends))], 1).ravel() for ends in (top, bottom))
        axes.fill_between(edges, lower, upper, step="post", color=colour, linewidth=0, label=cause)
        top = bottom


def plot_recall(results: dict[str, Any]) -> bytes:
    """Plot each feature's recall by bucket, below the causes of the misses."""
    figure, grid = create_panels(len(results["features"]), sharey=True)
    _set_margins(figure, left=0.055, right=0.99, bottom=0.11, top=0.885, wspace=0.07, hspace=0.5)
    series = {"baseline recall": ("0.45", -0.15, results.get("baseline")), "recall": ("#0b4f8a", 0, results)}
    for axes, (name, feature) in zip(grid, results["features"].items(), strict=True):
        _draw_causes(axes, feature)
        filled = np.flatnonzero(feature["boxes"])
        for label, (colour, shift, source) in series.items():
            if source:
                recall, interval = (
                    np.array([source["features"][name][key][b] for b in filled])
                    for key in ("recall", "interval")
                )
                errors = abs(interval.T - recall)
                axes.errorbar(filled + shift, recall, errors, fmt="o-", color=colour, label=label, ms=4)
        axes.axhline(results["recall"], color="0.3", linestyle=":", linewidth=1)
        labels = [format_range(ends, "\nto ") for ends in feature["range"]]
        axes.set_xticks(range(len(labels)), labels, fontsize=7)
        axes.set(xlim=(-0.5, 4.5), xlabel=_UNITS[name])
        suffix = " (significant)" if feature["remedy"] else " (may be confounded)" * feature["significant"]
        axes.set_title(name + suffix, color="C3" if feature["remedy"] else "k", y=1)
    grid[0].yaxis.set_major_formatter(PercentFormatter(1, 0))
    figure.legend(
        *grid[0].get_legend_handles_labels(), loc="upper center", ncols=7, frameon=False, fontsize=9
    )
    return render_png(figure)


def plot_thresholds(results: dict[str, Any]) -> bytes:
    """Plot recall and precision against the score threshold."""
    figure, (axes,) = create_panels(1)
    figure.set_figwidth(7)
    _set_margins(figure, left=0.08, right=0.75, bottom=0.16, top=0.97)
    series = [("", "-", results["thresholds"])]
    if "baseline" in results:
        series.append(("baseline ", "--", results["baseline"]["thresholds"]))
    for prefix, style, curves in series:
        for name, colour in (("recall", "#0b4f8a"), ("precision", "#e6863b")):
            axes.plot(
                curves["score"], np.array(curves[name], float), style, color=colour, label=prefix + name
            )
    axes.axvline(results["settings"]["score"], color="0.3", linestyle=":", linewidth=1)
    axes.set(xlabel="score threshold", ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    return render_png(figure)
