"""A method with its settings, and the text form of it: `gridmix-mild:cells=1..2:prob=0.5`."""

import dataclasses
import re
from typing import Any, Self

from ..utils.validation import validate_choice, validate_integer, validate_number
from .config import OPTIMIZATION_SETTINGS, validate_optimization_settings
from .registry import METHODS
from .schedules import COMPILED_SCHEDULE, LEARNING_RATE_SCHEDULES

TRAINING_SETTINGS = ("epochs", "schedule", *OPTIMIZATION_SETTINGS)
WINDOW_SETTINGS = ("warmup", "finish")  # The fractions of steps, first and last, without augmentation.
# Names that stand for other methods and option defaults. docs/results.md has the measurements.
NAMED_RECIPES: dict[str, tuple[str, dict[str, Any]]] = {
    "gridmix-recommended": (
        "gridmix+mixup",
        {"cells": (1, 2), "stripe_alpha": 1, "alpha": 1.0, "prob": "auto"},
    ),
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """One row of a comparison.

    Attributes:
        name: Methods joined by "+", then optionally "-" and a label. Augmentations alternate from batch
            to batch, and DropBlock applies beside them. A key of `NAMED_RECIPES` may stand for a method.
        settings: An option applies to every method that has it, and `METHOD.OPTION` to that one alone.
    """

    name: str
    settings: dict[str, Any]

    def __post_init__(self) -> None:
        for method in self.methods:
            validate_choice("method", method, METHODS)
        if not re.fullmatch(r"[a-z0-9_+.-]{1,50}", self.name):
            raise ValueError(
                f"A method's label is up to 50 lower-case letters, digits and -_. Received: {self.name!r}"
            )
        if len(self.methods) > 1 and len(set(self.methods) - {"none"}) < len(self.methods):
            raise ValueError(f"'+' joins different methods other than 'none'. Received: {self.name!r}")
        options = [option for method in self.methods for option in METHODS[method].options]
        qualified = [f"{method}.{option}" for method in self.methods for option in METHODS[method].options]
        allowed = dict.fromkeys([*options, *self._get_window(), *TRAINING_SETTINGS])
        if unknown := [key for key in self.settings if key not in allowed and key not in qualified]:
            names = [*allowed, *(qualified if len(self.methods) > 1 else ())]
            raise ValueError(f"{self.name} has no setting {unknown[0]!r}. It has: {', '.join(names)}")
        validate_integer("epochs", self.settings.get("epochs", 1))
        validate_optimization_settings(self.settings)
        schedules = (*LEARNING_RATE_SCHEDULES, COMPILED_SCHEDULE)
        validate_choice("schedule", self.settings.get("schedule", "cosine"), schedules)
        for key, value in self.settings.items():
            option = key.rpartition(".")[2]
            if option in ("rate", *WINDOW_SETTINGS) or (option == "prob" and value != "auto"):
                validate_number(key, value, 0, 1)
        validate_number("warmup + finish", sum(self._get_window().values()), 0, 1)

    @property
    def methods(self) -> list[str]:
        return self._expand_name()[0].partition("-")[0].split("+")

    @property
    def named_options(self) -> dict[str, Any]:
        """The options that the name sets, unless `settings` has them."""
        return self._expand_name()[1]

    def _expand_name(self) -> tuple[str, dict[str, Any]]:
        for name, (methods, options) in NAMED_RECIPES.items():
            if match := re.fullmatch(rf"([^-]*\+)?{name}([-+].*)?", self.name):
                return methods.join(match.groups("")), options
        return self.name, {}

    def _get_window(self) -> dict[str, float]:
        has_augmentation = any(METHODS[method].is_augmentation for method in self.methods)
        return {key: self.settings.get(key, 0) for key in WINDOW_SETTINGS if has_augmentation}

    def get_options(self, method: str) -> dict[str, Any]:
        """Return every option of one method's layer, defaults included."""
        settings = self.named_options | self.settings
        return {
            option: settings.get(f"{method}.{option}", settings.get(option, default))
            for option, default in METHODS[method].get_defaults().items()
        }

    def get_resolved_settings(self) -> dict[str, Any]:
        """Return the settings with the methods' defaults, in one form for all spellings of this recipe."""
        resolved = {key: self.settings[key] for key in TRAINING_SETTINGS if key in self.settings}
        for method in self.methods:
            prefix = f"{method}." if len(self.methods) > 1 else ""
            for option, value in self.get_options(method).items():
                resolved[prefix + option] = list(value) if isinstance(value, tuple) else value
        return resolved | self._get_window()

    def with_defaults(self, **defaults: Any) -> Self:
        return type(self)(self.name, {**defaults, **self.settings})

    def __str__(self) -> str:
        def format_value(value: Any) -> str:
            return "..".join(map(format_value, value)) if isinstance(value, list | tuple) else str(value)

        return ":".join(
            [self.name, *(f"{key}={format_value(value)}" for key, value in self.settings.items())]
        )


def parse_recipe(text: str) -> Recipe:
    name, settings = split_recipe_text(text)
    return Recipe(name, {key: parse_value(value) for key, value in settings.items()})


def split_recipe_text(text: str) -> tuple[str, dict[str, str]]:
    """Return a recipe's name, and the text of each of its settings."""
    name, *pairs = (part.strip() for part in text.split(":"))
    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise ValueError(
                f"Expected settings such as {name}:prob=0.5:cells=2..4. Received {pair!r} in {text!r}"
            )
        settings[key.strip().replace("-", "_")] = value.strip()
    return name.lower(), settings


def parse_value(text: str) -> Any:
    if ".." in text:
        return [parse_value(end) for end in text.split("..")]
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text
