"""The report of `compare`."""

from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from ..data.dataset import format_description
from ..training.metrics import METRIC_TITLES
from ..training.summary import get_validation_epochs
from .page import Code, Figures, Page, Table, build_setup_table, format_change, format_number, render_png
from .plots import create_panels


def _get_metric(results: dict[str, Any]) -> tuple[str, str]:
    """Return the name and the title of the metric that ranks the methods."""
    name = results["settings"]["metric"]
    return name, METRIC_TITLES.get(name, name)


def _build_verdict(results: dict[str, Any]) -> list[str]:
    summary, data = results["summary"], results["data"]
    if summary["winner"]:
        verdict = [
            f"'{summary['winner']}' has the highest {_get_metric(results)[1]}: its lead over every other "
            "method holds across seeds and test images."
        ]
    elif len(summary["methods"]) > 1:
        verdict = [
            f"No winner: '{summary['best']}' has the highest mean, "
            "but these seeds and test images do not separate it from all the rest."
        ]
    else:
        verdict = ["Fewer than two methods finished, so there is nothing to compare."]
    verdict += [
        f"{r['method']}, seed {r['seed']}, {r['failure']}. It is left out."
        for r in results["runs"]
        if r["failure"]
    ]
    sizes = "{train:,} training, {validation:,} validation and {test:,} test images".format(**data)
    disclaimer = " This is a quick check that everything works, not a ranking of the methods." * (
        data["name"] == "digits"
    )
    return [*verdict, f"{sizes} in {len(data['classes'])} classes.{disclaimer}"]


def _build_score_table(results: dict[str, Any]) -> Table:
    summary, (metric, title) = results["summary"], _get_metric(results)
    heading = title[0].upper() + title[1:] if metric in METRIC_TITLES else title
    header = [
        "Method",
        "Seeds",
        f"{heading}, %",
        f"vs {summary['baseline']}, points",
        "Loss",
        "ECE",
        "Epochs",
        "Seconds",
    ]
    rows = [
        [
            name,
            row["seeds"],
            f"{100 * row[f'test_{metric}']:.2f}"
            + ("" if row["spread"] is None else f" ± {100 * row['spread']:.2f}"),
            format_change(**row["difference"]) if row["difference"] else "",
            f"{row['test_loss']:.3f}",
            f"{row['calibration_error']:.3f}",
            row["epochs_to_common_accuracy"],
            f"{row['seconds']:.0f}",
        ]
        for name, row in summary["methods"].items()
    ]
    note = (
        "Test set, mean ± standard deviation. Differences are paired by seed, with 95% intervals that cover "
        "both the seeds and the finite test set. Loss is the cross-entropy, and ECE the expected calibration "
        f"error. Epochs: until validation {title} reaches "
        f"{summary['common_accuracy']:.1%}, which every method does."
    )
    return Table(heading, header, rows, note)


def plot_learning_curves(results: dict[str, Any]) -> bytes:
    figure, (score, loss) = create_panels(2, height=3.6)
    metric, title = _get_metric(results)
    for name in results["summary"]["methods"]:
        histories = [
            run["history"] for run in results["runs"] if run["method"] == name and not run["failure"]
        ]
        for axes, key in ((score, f"val_{metric}"), (loss, "val_loss")):
            curves = np.array([history[key] for history in histories])
            epochs = get_validation_epochs(histories[0])
            axes.plot(epochs, curves.mean(0), label=name, marker="." if len(epochs) < 10 else None)
            axes.fill_between(epochs, curves.min(0), curves.max(0), alpha=0.15)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    score.set(xlabel="Epoch", title=f"Validation {title}")
    score.yaxis.set_major_formatter(PercentFormatter(1))
    score.legend(frameon=False)
    loss.set(xlabel="Epoch", title="Validation loss", yscale="log")
    loss.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    loss.yaxis.set_major_formatter("{x:g}")
    loss.yaxis.set_minor_formatter(NullFormatter())
    return render_png(figure)


def build_comparison_page(results: dict[str, Any]) -> Page:
    blocks: list[Table | Figures | Code] = []
    if results["summary"]["methods"]:
        note = "Lines are means over seeds, and bands span the seeds."
        blocks += [
            _build_score_table(results),
            Figures("Learning curves", [(plot_learning_curves(results), "")], note),
        ]
    if results["data"]["name"] == "digits":
        blocks.append(Code("For a real comparison", "tf-gridmix compare --data cifar10"))
    keys = ["method", "seed", "seconds", "backend", "device", "precision", "xla", "model"]
    metric, title = _get_metric(results)
    runs = [
        [*(run.get(key, "") for key in keys), format_number(run.get(f"test_{metric}"), ".2%")]
        for run in results["runs"]
    ]
    methods = [
        [name, ", ".join(f"{k}={v}" for k, v in values.items())]
        for name, values in results["methods"].items()
    ]
    blocks += [
        Table("Every run", [*keys, title], runs, detail=True),
        Table("Each method's settings", ["Method", "Settings"], methods, detail=True),
        Table("Data", ["Description"], [[line] for line in format_description(results["data"])], detail=True),
        build_setup_table(results),
    ]
    return Page(f"Methods compared on {results['data']['name']}", _build_verdict(results), blocks)
