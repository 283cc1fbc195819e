"""The conclusions at the top of the sensitivity report."""

from collections.abc import Mapping
from typing import Any

from ..sensitivity.remedies import CAUSE_REMEDIES
from .page import format_number
from .sensitivity_plots import format_range

_EXCLUSIONS = {
    "ignored": "left out as crowds or difficult",
    "skipped": "skipped for having no area in the image",
    "clipped": "clipped to the image",
}


def format_p_value(value: float | None) -> str:
    return "< 0.001" if value is not None and value < 0.001 else format_number(value, ".3f")


def format_bucket_range(feature: dict[str, Any], bucket: int) -> str:
    text = format_range(feature["range"][bucket])
    if "pixel_range" in feature and feature["range"][bucket]:
        text += f" ({format_range(feature['pixel_range'][bucket])} pixels)"
    return text


def find_main_cause(outcome_counts: Mapping[str, int]) -> str | None:
    """Return the most frequent cause of misses, or None if there is no miss."""
    cause = max(CAUSE_REMEDIES, key=outcome_counts.__getitem__)
    return cause if outcome_counts[cause] else None


def _describe_p_value(test: dict[str, Any]) -> str:
    text = format_p_value(test["adjusted_p_value"])
    return f"adjusted p {text}" if text.startswith("<") else f"adjusted p = {text}"


def _describe_dependence(features: dict[str, Any]) -> list[str]:
    own = [name for name, feature in features.items() if feature["remedy"]]
    associated = " and ".join(name for name, x in features.items() if x["significant"] and name not in own)
    lines = []
    if own:
        names = " and ".join(f"{name} ({_describe_p_value(features[name]['controlled'])})" for name in own)
        lines.append(f"With the other features and the class held fixed, recall depends on {names}.")
    if associated:
        lines.append(
            f"Recall {'also ' * bool(own)}varies with {associated}, but these data do not separate that from "
            "the other features and the class."
        )
    masked = [
        name
        for name, x in features.items()
        if not x["significant"] and (x["controlled"] or {}).get("significant")
    ]
    if masked:
        lines.append(f"Recall varies with {' and '.join(masked)} only once the rest is held fixed.")
    if not lines:
        return ["No feature, brightness included, changes recall by more than chance would explain."]
    if "brightness" not in masked and not features["brightness"]["significant"]:
        lines[-1] += " Its differences by brightness are within chance."
    return lines + [_describe_effect(name, features[name]) for name in own]


def _describe_effect(name: str, feature: dict[str, Any]) -> str:
    controlled = feature["controlled"]
    worst, best = controlled["worst_bucket"], controlled["best_bucket"]
    gap = controlled["offsets"][best] - controlled["offsets"][worst]
    text = (
        f"Where {name} is {format_bucket_range(feature, worst)}, recall is {feature['recall'][worst]:.0%}, "
        f"against {feature['recall'][best]:.0%} in the best bucket; with the rest held fixed, the gap is "
        f"{100 * gap:.0f} points. {feature['remedy']}"
    )
    counts = {outcome: by_bucket[worst] for outcome, by_bucket in feature["outcomes"].items()}
    if cause := find_main_cause(counts):
        miss_count = feature["boxes"][worst] - counts["hit"]
        text += f" Of the {miss_count:,} misses there, {counts[cause]:,} are {cause}: {CAUSE_REMEDIES[cause]}"
    return text


def _describe_best_threshold(results: dict[str, Any]) -> list[str]:
    curves = results["thresholds"]
    points = [x for x in zip(curves["score"], curves["recall"], curves["precision"], strict=True) if x[1]]
    if not points:
        return []
    # Of thresholds with the same F1, such as all those below the lowest score, the highest is reported.
    score, recall, precision = max(reversed(points), key=lambda x: x[1] * x[2] / (x[1] + x[2]))
    return [f"F1 peaks at a score of {score:.3g}, with recall {recall:.1%} and precision {precision:.1%}."]


def _describe_change(name: str, entry: dict[str, Any]) -> str:
    if not entry["significant"]:
        return f"{name} did not change clearly"
    return f"{name} {'rose' if entry['change'] > 0 else 'fell'} ({_describe_p_value(entry)})"


def build_verdict(results: dict[str, Any]) -> list[str]:
    overall = (
        f"The detector finds {results['hits']:,} of {results['boxes']:,} boxes ({results['recall']:.1%}) in "
        f"{results['images']:,} images, with a precision of {format_number(results['precision'], '.1%')}."
    )
    lines = [
        *_describe_dependence(results["features"]),
        " ".join([overall, *_describe_best_threshold(results)]),
    ]
    if main_cause := find_main_cause(results["outcomes"]):
        causes = [f"{count:,} {name}" for name in CAUSE_REMEDIES if (count := results["outcomes"][name])]
        lines.append(f"Misses: {', '.join(causes)}. For {main_cause}, {CAUSE_REMEDIES[main_cause]}")
    if change := results.get("change"):
        parts = [_describe_change(name, change[name]) for name in ("recall", "precision")]
        parts += [
            _describe_change(f"sensitivity to {name}", entry)
            for name, entry in change["features"].items()
            if entry["significant"]
        ] or ["no sensitivity changed clearly"]
        lines.append(f"Against the baseline, {'; '.join(parts)}.")
    if counts := [f"{results[key]:,} {text}" for key, text in _EXCLUSIONS.items() if results[key]]:
        lines.append(f"True boxes: {', '.join(counts)}.")
    return [*lines, *results["notes"]]
