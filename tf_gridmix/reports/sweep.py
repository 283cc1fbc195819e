"""The report of `tune`."""

from typing import Any

from matplotlib.ticker import PercentFormatter

from ..data.dataset import format_description
from ..training.metrics import METRIC_TITLES
from .page import Code, Figures, Page, Table, build_setup_table, format_number, render_png
from .plots import create_panels

_AXIS_LABELS = {"cells": "cells (from this to twice this)", "period": "period (from this to twice this)"}


def _get_metric_title(results: dict[str, Any]) -> str:
    metric = results["settings"].get("metric", "accuracy")
    return METRIC_TITLES.get(metric, metric)


def plot_scores(results: dict[str, Any]) -> bytes:
    """Return a PNG of the score against each setting."""
    space, best = results["settings"]["space"], results["best"]
    trials = [trial for trial in results["trials"] if trial["score"] is not None]
    figure, panels = create_panels(len(space), sharey=True)
    for axes, name in zip(panels, space, strict=True):
        values = [trial["values"][name] for trial in trials]
        sizes = [8 + 32 * trial["epochs"] / best["epochs"] for trial in trials]
        axes.set_xlabel(_AXIS_LABELS.get(name, name))
        if isinstance(values[0], str):  # In the order of the space, whichever trial came first.
            axes.xaxis.update_units(space[name])
            axes.set_xlabel(name)
        axes.scatter(values, [trial["score"] for trial in trials], sizes, alpha=0.7)
        axes.scatter([best["values"][name]], [best["score"]], 130, "C3", marker="*")
        if error := best.get("standard_error"):
            axes.axhspan(best["score"] - error, best["score"], color="C3", alpha=0.1, linewidth=0)
        axes.margins(0.12)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        if not isinstance(values[0], str) and max(values) > 10 * min(values) > 0:
            axes.set_xscale("log")
    figure.supylabel(f"Validation {_get_metric_title(results)}", fontsize="medium")
    return render_png(figure)


def _build_trial_table(title: str, trials: list[dict[str, Any]], names: list[str], detail: bool) -> Table:
    keys = ["epochs", *(["backend", "device", "precision"] if detail else [])]

    def format_row(trial: dict[str, Any]) -> list[object]:
        values = [f"{v:.3g}" if isinstance(v := trial["values"][name], float) else v for name in names]
        return [trial["id"], format_number(trial["score"], ".2%"), *values, *(trial.get(k, "") for k in keys)]

    header = ["Trial", "Validation", *names, *map(str.capitalize, keys)]
    return Table(title, header, [format_row(trial) for trial in trials], detail=detail)


def _build_data_table(description: dict[str, Any]) -> Table:
    """Return each split's size and source, and what was skipped, from a result of `Data.describe`."""
    summary, *lines = format_description(description)
    return Table("Data", ["Split", "Size and source"], [line.split(": ", 1) for line in lines], summary)


def _build_verdict(results: dict[str, Any], ranked: list[dict[str, Any]]) -> list[str]:
    trials, best = results["trials"], results["best"]
    if not ranked:
        return [f"All {len(trials)} trials diverged."]
    if not best:
        return ["No trial of full length has a score, so there is no best one. Run more --trials."]
    summary = (
        f"The best of {len(trials)} trials reached {best['score']:.2%} {_get_metric_title(results)} on "
        f"{results['data']['validation']:,} validation images"
    )
    if error := best.get("standard_error"):
        close_count = sum(
            t["epochs"] == best["epochs"] and t["score"] >= best["score"] - error for t in ranked
        )
        summary += f", with a standard error of {100 * error:.2f} points"
        summary += f". Other trials within one standard error: {close_count - 1}" * (close_count > 1)
    return [
        f"{summary}." + f" Diverged trials: {len(trials) - len(ranked)}." * (len(ranked) < len(trials)),
        "The best of many validation scores is biased upwards. Confirm it with a comparison, which uses "
        "several seeds and the test set.",
    ]


def build_sweep_page(results: dict[str, Any]) -> Page:
    trials, names = results["trials"], list(results["settings"]["space"])
    ranked = sorted((t for t in trials if t["score"] is not None), key=lambda t: (-t["epochs"], -t["score"]))
    blocks: list[Table | Figures | Code] = []
    if command := results.get("compare_command"):
        blocks.append(Code("To compare the best settings", command))
    if ranked:
        blocks.append(_build_trial_table("Best trials", ranked[:10], names, False))
    if results["best"]:
        note = "The star is the best trial, and the band reaches one standard error below it."
        note += " Smaller dots trained for fewer epochs." * (ranked[-1]["epochs"] < ranked[0]["epochs"])
        blocks.append(Figures("Score against each setting", [(plot_scores(results), "")], note))
    blocks += [
        _build_data_table(results["data"]),
        _build_trial_table("Every trial", trials, names, True),
        build_setup_table(results),
    ]
    title = f"Sweep of {results['settings']['method'].split(':')[0]} on {results['data']['name']}"
    return Page(title, _build_verdict(results, ranked), blocks)
