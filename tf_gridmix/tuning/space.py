"""What a sweep searches, and the recipe at each point of it."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Self

from keras_tuner import HyperParameters

from ..training.classification import ClassificationTrainer
from ..training.recipe import Recipe, parse_value, split_recipe_text
from ..training.registry import METHODS

_RANGE_OPTIONS = {option for entry in METHODS.values() for option in entry.range_options}
type Point = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class SearchSpace:
    """A method's fixed settings, and the values that the others may take.

    Attributes:
        searched: A list of choices, or a `(low, high)` range on a logarithmic scale, for each setting.
        listed: The part of `searched` that the user gave.
    """

    fixed: Recipe
    searched: dict[str, Any]
    listed: dict[str, list[Any]]

    @classmethod
    def from_text(cls, text: str, trainer: ClassificationTrainer) -> Self:
        """Parse and validate a recipe in which a setting may list several values: `cutmix:prob=0.5,1`."""
        name, settings = split_recipe_text(text)
        listed = {key: _parse_choices(key, value) for key, value in settings.items() if "," in value}
        config = trainer.task.config
        given = {"epochs": config.epochs, **config.get_recipe_settings()}
        given |= {key: parse_value(value) for key, value in settings.items()}
        fixed = Recipe(name, {key: value for key, value in given.items() if key not in listed})
        searched = trainer.get_search_space()
        for method in fixed.methods:
            entry = METHODS[method]
            given_options = {key.removeprefix(f"{method}.") for key in given | fixed.named_options}
            excluded = given_options | {
                other for key, other in entry.exclusions.items() if key in given_options
            }
            # A listed setting keeps its position, which determines the order of a grid.
            searched |= {
                key: values
                for key, values in entry.search_space.items()
                if key not in excluded or key in listed
            }
        searched = {key: values for key, values in (searched | listed).items() if key not in fixed.settings}
        space = cls(fixed, searched, listed)
        for recipe in space._iterate_validation_recipes():
            trainer.validate_recipe(recipe)
        return space

    @property
    def epochs(self) -> int:
        """The length of a full trial."""
        return self.fixed.settings["epochs"]

    def count_points(self) -> int | None:
        """Return the number of combinations, or None if a setting has a range."""
        is_finite = all(isinstance(values, list) for values in self.searched.values())
        return math.prod(map(len, self.searched.values())) if is_finite else None

    def declare_hyperparameters(self, hp: HyperParameters) -> HyperParameters:
        for name, values in self.searched.items():
            if isinstance(values, list):
                hp.Choice(name, values)
            else:
                hp.Float(name, *values, sampling="log")
        return hp

    def create_recipe(self, point: Point) -> Recipe:
        """Return the recipe at `point`, with values from a range rounded to three digits."""
        settings = dict(self.fixed.settings)
        for name in self.searched:
            value = point[name]
            if name in self.listed:
                settings[name] = parse_value(str(value))
            else:
                value = float(f"{value:.3g}") if isinstance(value, float) else value
                settings[name] = [value, 2 * value] if name in _RANGE_OPTIONS else value
        settings["epochs"] = point.get("tuner/epochs", self.epochs)
        return Recipe(self.fixed.name, settings)

    def _iterate_validation_recipes(self) -> Iterator[Recipe]:
        """Yield a recipe for each listed value, with the other settings at their maximum."""
        largest = {name: max(values) for name, values in self.searched.items()}
        yield self.create_recipe(largest)
        for name, values in self.listed.items():
            yield from (self.create_recipe({**largest, name: value}) for value in values)


def _parse_choices(name: str, text: str) -> list[Any]:
    """Return values of one type, as `hp.Choice` requires. It has no range type, so ranges stay strings."""
    if name == "epochs":
        raise ValueError(
            "`epochs` cannot be searched. Compare lengths with labels: a:epochs=25,a-long:epochs=60"
        )
    texts = [part.strip() for part in text.split(",")]
    values = [parse_value(part) for part in texts]
    if any(values.count(value) > 1 for value in values):
        raise ValueError(f"{name}={text} lists a value twice.")
    if name.rpartition(".")[2] in _RANGE_OPTIONS or not all(
        isinstance(value, int | float) for value in values
    ):
        return texts
    return values if all(isinstance(value, int) for value in values) else list(map(float, values))
