"""Draw the CIFAR-10 sweeps and learning curves from the raw results beside this file.

python docs/results/cifar10/plot.py
"""

from collections import defaultdict
from pathlib import Path

from matplotlib.ticker import PercentFormatter

from tf_gridmix.commands.run_directory import read_results
from tf_gridmix.reports.comparison import plot_learning_curves
from tf_gridmix.reports.page import render_png
from tf_gridmix.reports.plots import create_panels
from tf_gridmix.training.recipe import Recipe, parse_recipe

HERE = Path(__file__).parent
SIDE = 32
NAMES = ["none", "cutmix", "gridmix", "gridmix-published", "mixup", "gridmask", "dropblock"]
TITLES = {
    "learning_rate": "Learning rate",
    "cells": "GridMix's interval, pixels",
    "alpha": "CutMix's alpha",
    "prob": "Fraction of samples mixed (prob)",
}

type Trials = list[tuple[Recipe, float]]


def read_trials() -> Trials:
    sweeps = [read_results(path, "tune") for path in sorted(HERE.glob("sweeps/*/results.json"))]
    return [(parse_recipe(trial["method"]), trial["score"]) for sweep in sweeps for trial in sweep["trials"]]


def get_axis_position(setting: str, recipe: Recipe) -> tuple[float, str]:
    """A trial's position on the axis, and its label."""
    value = recipe.settings[setting]
    if setting == "cells":
        low, high = value
        return SIDE / low, f"{SIDE / high:g} to {SIDE / low:g}\ncells={low}..{high}"
    return value, f"{value:g}"


def group_series(trials: Trials, setting: str) -> list[Trials]:
    """The groups of trials that differ in `setting` alone, from whichever sweeps."""
    groups = defaultdict[str, Trials](list)
    for recipe, score in sorted(
        (trial for trial in trials if setting in trial[0].settings),
        key=lambda t: get_axis_position(setting, t[0]),
    ):
        others = sorted(item for item in recipe.settings.items() if item[0] != setting)
        groups[f"{recipe.name}{others}"].append((recipe, score))
    varied = [group for group in groups.values() if len(group) > 1]
    return sorted(varied, key=lambda group: NAMES.index(group[0][0].name))


def plot_sweeps(trials: Trials) -> bytes:
    figure, grid = create_panels(len(TITLES), columns=2, sharey=True)
    for axes, (setting, title) in zip(grid, TITLES.items(), strict=True):
        axes.set(xscale="log", xlabel=title, xmargin=0.15)
        ticks = dict[float, str]()
        for group in group_series(trials, setting):
            name, positions = (
                group[0][0].name,
                dict(get_axis_position(setting, recipe) for recipe, _ in group),
            )
            axes.plot(list(positions), [score for _, score in group], f"C{NAMES.index(name)}o-", label=name)
            ticks |= positions
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.minorticks_off()
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    figure.supylabel("Validation accuracy", fontsize="medium")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=7, frameon=False)
    return render_png(figure)


if __name__ == "__main__":
    images = HERE.parents[1] / "images"
    (images / "cifar10-sweeps.png").write_bytes(plot_sweeps(read_trials()))
    for name, directory in {"cifar10-curves.png": HERE, "cifar10-long-curves.png": HERE / "long"}.items():
        (images / name).write_bytes(plot_learning_curves(read_results(directory, "compare")))
