"""The `compare` command that repeats a sweep's best trial."""

import dataclasses
import shlex
from pathlib import Path
from typing import Any

from ..training.config import TrainingConfig
from ..training.recipe import parse_recipe


def format_compare_command(data: Any, config: TrainingConfig, best: dict[str, Any], seed: int) -> str:
    """Return a `compare` command whose first seed repeats `best`: in Python, if flags cannot express it."""
    methods = [best["method"]] if parse_recipe(best["method"]).name == "none" else ["none", best["method"]]
    config = dataclasses.replace(config, epochs=best["epochs"])
    options = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    options = {name: value for name, value in options.items() if value != getattr(TrainingConfig, name)}
    objects = [name for name, value in options.items() if not isinstance(value, str | Path | int | float)]
    if isinstance(data, str | Path) and all(_is_importable(options[name]) for name in objects):
        flags = ["--data", str(data), *config.to_flags(), "--methods", ",".join(methods)]
        return shlex.join(["tf-gridmix", "compare", *flags, *(["--first-seed", str(seed)] if seed else [])])
    arguments = [repr(str(data)) if isinstance(data, str | Path) else "data", repr(methods)]
    for name, value in (options | ({"first_seed": seed} if seed else {})).items():
        arguments.append(
            f"{name}={name if name in objects else repr(str(value) if isinstance(value, Path) else value)}"
        )
    return f"gm.compare({', '.join(arguments)})"


def _is_importable(function: Any) -> bool:
    """Return whether `MODULE:FUNCTION` names `function` in another process."""
    name = getattr(function, "__qualname__", "<object>")
    return "<" not in name and function.__module__ != "__main__"
