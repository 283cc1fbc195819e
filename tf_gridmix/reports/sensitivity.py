"""The report of `sensitivity`."""

from typing import Any

from ..sensitivity.evaluation import Evaluation
from ..sensitivity.outcomes import OUTCOMES
from .missed_boxes import build_missed_box_figures
from .page import Figures, Page, Table, build_setup_table, format_change, format_number
from .sensitivity_plots import plot_recall, plot_thresholds
from .sensitivity_verdict import build_verdict, find_main_cause, format_bucket_range, format_p_value

_FEATURE_HEADER = ["Feature", "Recall by bucket", "Sensitivity", "By chance", "p", "Adjusted p", "Verdict"]
_BUCKET_HEADER = ["Feature", "Range", "Boxes", "Hits", "Recall", "95% interval"]


def _format_test(test: dict[str, Any]) -> list[str]:
    verdict = "n/a" if test["p_value"] is None else "significant" if test["significant"] else "within chance"
    return [format_p_value(test["p_value"]), format_p_value(test["adjusted_p_value"]), verdict]


def _list_feature_rows(features: dict[str, Any]) -> list[list[str]]:
    return [
        [
            name,
            " ".join(format_number(value, ".2f") for value in feature["recall"]),
            *(format_number(feature[key], ".4f") for key in ("sensitivity", "chance")),
            *_format_test(feature),
        ]
        for name, feature in features.items()
    ]


def _list_bucket_rows(features: dict[str, Any]) -> list[list[object]]:
    """Return a row for each bucket, with the causes of its misses where `features` has them."""
    return [
        [
            name,
            format_bucket_range(feature, bucket),
            box_count,
            feature["hits"][bucket],
            format_number(feature["recall"][bucket], ".4f"),
            "{:.2f} to {:.2f}".format(*feature["interval"][bucket]) if box_count else "n/a",
            *(feature["outcomes"][cause][bucket] for cause in OUTCOMES[1:] if "outcomes" in feature),
        ]
        for name, feature in features.items()
        for bucket, box_count in enumerate(feature["boxes"])
    ]


def _build_feature_table(features: dict[str, Any]) -> Table:
    note = (
        "Sensitivity is the standard deviation of recall over five buckets of boxes. By chance is its mean "
        "if the feature had no effect. Adjusted p-values and verdicts allow for testing six features."
    )
    return Table("Each feature alone", _FEATURE_HEADER, _list_feature_rows(features), note)


def _build_controlled_table(features: dict[str, Any]) -> Table:
    rows = [
        [
            name,
            format_change(effect["effect"], effect["interval"], 100, 1),
            f"{effect['sensitivity']:.4f}",
            *_format_test(effect),
        ]
        if (effect := feature["controlled"])
        else [name, *["n/a"] * 5]
        for name, feature in features.items()
    ]
    header = ["Others held fixed", "Highest - lowest bucket", "Sensitivity", "p", "Adjusted p", "Verdict"]
    note = (
        "Each feature's effect with the other five and the class held fixed, in points of recall with a 95% "
        "interval. The test covers all five buckets. A remedy needs significance here and alone."
    )
    return Table("With the other features and the class held fixed", header, rows, note)


def _build_change_table(change: dict[str, Any]) -> Table:
    entries = {name: change[name] for name in ("recall", "precision")}
    entries |= {f"sensitivity to {name}": entry for name, entry in change["features"].items()}
    rows = [
        [
            name,
            *(format_number(entry[key], ".4f") for key in ("before", "after")),
            format_change(entry["change"], entry["interval"], 1, 4),
            format_p_value(entry["adjusted_p_value"]),
        ]
        for name, entry in entries.items()
    ]
    note = "Paired on the same boxes. Sensitivity also shrinks by itself as recall nears 0 or 1."
    return Table(
        "Before and after", ["Measure", "Baseline", "Now", "Change (95% interval)", "Adjusted p"], rows, note
    )


def _build_class_tables(classes: dict[str, Any]) -> list[Table]:
    rows = [
        [
            name,
            entry["boxes"],
            entry["hits"],
            f"{entry['recall']:.3f}",
            find_main_cause(entry["outcomes"]) or "",
            ", ".join(key for key, feature in entry["features"].items() if feature["significant"]),
        ]
        for name, entry in classes.items()
    ]
    header = ["Class", "Boxes", "Hits", "Recall", "Main cause of misses", "Varies with"]
    note = "Of all the associations listed for classes, about 5% may be false discoveries."
    tables = [Table("Classes", header, rows, note, detail=len(rows) > 30)]
    for title, header, list_rows in (
        ("Sensitivity by class", _FEATURE_HEADER, _list_feature_rows),
        ("Every bucket by class", _BUCKET_HEADER, _list_bucket_rows),
    ):
        rows = [[name, *row] for name, entry in classes.items() for row in list_rows(entry["features"])]
        tables.append(Table(title, ["Class", *header], rows, detail=True))
    return tables


def build_sensitivity_page(results: dict[str, Any], evaluation: Evaluation) -> Page:
    features = results["features"]
    focus = features[results["focus"]]
    worst_bucket = (focus["controlled"] if focus["remedy"] else focus)["worst_bucket"]
    missed_boxes = build_missed_box_figures(evaluation, results["focus"], worst_bucket)
    recall_note = (
        "Points are recalls with 95% intervals, and the dotted line is the overall recall. "
        "The colours above each point divide its misses by cause."
    )
    threshold_note = "The dotted line is the threshold of this report."
    blocks: list[Table | Figures] = [
        Figures("Recall and causes of misses by feature", [(plot_recall(results), "")], recall_note),
        *([missed_boxes] if missed_boxes.items else []),
        _build_feature_table(features),
        _build_controlled_table(features),
        Figures("Recall and precision by score threshold", [(plot_thresholds(results), "")], threshold_note),
        *([_build_change_table(results["change"])] if "change" in results else []),
        *_build_class_tables(results["classes"]),
        Table("Every bucket", [*_BUCKET_HEADER, *OUTCOMES[1:]], _list_bucket_rows(features), detail=True),
        build_setup_table(results),
    ]
    return Page("Detector sensitivity", build_verdict(results), blocks)
