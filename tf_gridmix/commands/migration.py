"""Reading the `results.json` files of format 1, which stored only the settings that were given."""

from typing import Any

IMPLIED_SETTINGS = {"augment": None, "metric": "accuracy", "compiled": False}

# The defaults of release 0.1.0. They must not follow later changes to the layers.
_TRAINING_DEFAULTS = {"learning_rate_warmup": 0, "weight_decay": 0, "label_smoothing": 0}
_METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "none": {},
    "gridmix": {"cells": [2, 4], "mesh_prob": None, "stripe_alpha": None, "prob": 1.0},
    "cutmix": {"alpha": 1.0, "prob": 1.0},
    "mixup": {"alpha": 0.2, "prob": 1.0},
    "gridmask": {"period": [0.4, 1.0], "keep_ratio": 0.6, "rotation": 0.0, "prob": 1.0},
    "dropblock": {"rate": 0.1, "block_size": 3},
}


def migrate_format_1(results: dict[str, Any]) -> dict[str, Any]:
    """Return `results` in format 2, with the defaults that its runs were trained with."""
    migrated = {**results, "format_version": 2}
    if results["command"] in ("compare", "tune"):
        migrated["settings"] = results["settings"] | IMPLIED_SETTINGS
    if results["command"] == "compare":
        migrated["methods"] = {
            name: _resolve_settings(name, given) for name, given in results["methods"].items()
        }
    if results["command"] == "tune":
        from ..training.recipe import parse_recipe  # It imports Keras, which `sensitivity` does not need.

        recipe = parse_recipe(results["settings"]["method"])
        searched = dict.fromkeys(results["settings"]["space"])
        migrated["fixed_settings"] = _resolve_settings(recipe.name, searched | recipe.settings)
    return migrated


def _resolve_settings(name: str, given: dict[str, Any]) -> dict[str, Any]:
    methods = name.partition("-")[0].split("+")
    resolved = {key: given[key] for key in ("epochs", "learning_rate", "schedule")} | _TRAINING_DEFAULTS
    for method in methods:
        prefix = f"{method}." if len(methods) > 1 else ""
        resolved |= {
            prefix + key: given.get(key, default) for key, default in _METHOD_DEFAULTS[method].items()
        }
    if "prob" in _METHOD_DEFAULTS[methods[0]]:
        resolved |= {key: given.get(key, 0) for key in ("warmup", "finish")}
    return resolved
