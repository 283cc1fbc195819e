"""The report of `detector-study`."""

from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from .page import Figures, Page, Table, build_setup_table, format_change, format_number, render_png
from .plots import create_panels
from .sensitivity_verdict import format_p_value

_METHOD_TITLES = {
    "none": "The plain detector",
    "dropblock": "DropBlock",
    "gridmix": "GridMix",
    "jitter": "Brightness jitter",
}


def plot_recall(runs: list[dict[str, Any]]) -> bytes:
    figure, grid = create_panels(2, height=3.4, sharey=True)
    for axes, feature in zip(grid, ("brightness", "clarity"), strict=True):
        for run in runs:
            recall = np.array(run["features"][feature]["recall"], float)
            colour, label = (
                f"C{list(_METHOD_TITLES).index(run['method'])}",
                None if run["seed"] else run["method"],
            )
            axes.plot(range(1, 6), recall, "o-", color=colour, alpha=0.7, ms=4, label=label)
        axes.set(title=f"Recall by {feature}", xlabel="Bucket, low to high", xticks=range(1, 6))
    grid[0].yaxis.set_major_formatter(PercentFormatter(1, 0))
    grid[0].legend(frameon=False)
    return render_png(figure)


def _get_difference(summary: dict[str, Any], measure: str, method: str) -> dict[str, Any]:
    return summary.get(measure, {}).get("differences", {}).get(method) or {"mean": None, "interval": None}


def _describe_effect(summary: dict[str, Any], measure: str, method: str) -> str:
    interval = _get_difference(summary, measure, method)["interval"]
    if not interval or interval[0] <= 0 <= interval[1]:
        return f"does not clearly change {measure}"
    return f"{'raises' if interval[0] > 0 else 'lowers'} {measure}"


def _build_verdict(results: dict[str, Any], methods: list[str]) -> list[str]:
    summary, runs, data = results["summary"], results["runs"], results["data"]
    flags = {
        m: [run["features"]["brightness"]["significant"] for run in runs if run["method"] == m]
        for m in methods
    }
    measures = ["recall", "precision"]
    # All seeds share one test set, so a consistent change between two insignificant figures is noise.
    if any(map(any, flags.values())):
        counts = ", ".join(
            f"{sum(flags[method])} of {len(flags[method])} with {method}" for method in methods
        )
        lines = [f"Runs whose recall varies significantly with brightness: {counts}."]
        measures = ["sensitivity to brightness", "recall in the darkest bucket", *measures]
    else:
        lines = ["No run's recall varies with brightness by more than chance, so no gain there can be shown."]
    for method in methods[1:] if methods[0] == "none" else ():
        *effects, last_effect = (_describe_effect(summary, measure, method) for measure in measures)
        lines.append(f"{_METHOD_TITLES[method]} {', '.join(effects)} and {last_effect}.")
    lines.append(
        f"Trained on {data['train']:,} images, and tested on {runs[0]['boxes']:,} boxes in {data['test']:,} "
        "others. Each run's full report is under its seed's directory."
    )
    return lines + results.get("notes", [])


def _build_summary_tables(summary: dict[str, Any], methods: list[str]) -> list[Table]:
    means = [
        [name, *(format_number(entry.get(m), ".4f") for m in methods)] for name, entry in summary.items()
    ]
    tables = [Table("Means over seeds", ["Measure", *methods], means)]
    if methods[0] == "none" and methods[1:]:
        rows = [
            [
                name,
                *(format_change(**_get_difference(summary, name, m), scale=1, digits=3) for m in methods[1:]),
            ]
            for name in summary
        ]
        note = (
            "Changes from none, with 95% intervals paired by seed. They allow neither for the number of "
            "measures nor for the sampling of the test set, which each run's own report does."
        )
        tables.append(Table("Changes from the plain detector", ["Change in", *methods[1:]], rows, note))
    return tables


def build_study_page(results: dict[str, Any]) -> Page:
    runs = results["runs"]
    methods = [method for method in _METHOD_TITLES if any(run["method"] == method for run in runs)]
    run_rows = [
        [
            run["method"],
            run["seed"],
            *(format_number(run[key], ".3f") for key in ("recall", "precision")),
            *(format_number(run["features"]["brightness"][key], ".4f") for key in ("sensitivity", "chance")),
            format_p_value(run["features"]["brightness"]["adjusted_p_value"]),
        ]
        for run in runs
    ]
    header = ["Method", "Seed", "Recall", "Precision", "Brightness sensitivity", "By chance", "Adjusted p"]
    blocks: list[Table | Figures] = [
        *_build_summary_tables(results["summary"], methods),
        Figures("Recall by bucket", [(plot_recall(runs), "")], "One line for each run."),
        Table("Every run", header, run_rows),
        build_setup_table(results),
    ]
    return Page(f"Detector study on {results['data']['name']}", _build_verdict(results, methods), blocks)
