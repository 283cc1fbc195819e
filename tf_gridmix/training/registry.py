"""The registry of methods: one entry gives a method's layer, options, search space and preview."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import keras

from ..augment.methods.cutmix import CutMix
from ..augment.methods.gridmask import GridMask
from ..augment.methods.gridmix import GridMix
from ..augment.methods.mixup import MixUp
from ..dropblock.layer import DropBlock


@dataclasses.dataclass(frozen=True)
class MethodEntry:
    """What the commands need to know about one method.

    Attributes:
        layer: The layer class, or None for the baseline.
        options: The layer's arguments that a recipe may set. The layer validates them.
        search_space: Per option, a list of choices or a `(low, high)` range on a logarithmic scale.
        previews: The title and the layer arguments of each column that `preview` draws.
        defaults: The commands' defaults, where they differ from the layer's.
        range_options: Options that are `(low, high)` ranges. The search space holds `low`, and `high`
            is twice that.
        exclusions: Maps an option to another that is not searched when the first is given.
        fill_option: The argument that receives the data set's mean pixel value, if any.
        acts_on_features: Whether the layer is inserted into the network instead of changing the batch.
    """

    layer: type[keras.Layer] | None
    options: tuple[str, ...] = ()
    search_space: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    previews: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    range_options: tuple[str, ...] = ()
    exclusions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    fill_option: str | None = None
    acts_on_features: bool = False

    @property
    def is_augmentation(self) -> bool:
        return self.layer is not None and not self.acts_on_features

    def get_defaults(self) -> dict[str, Any]:
        """Return the default of each of `options`."""
        parameters = inspect.signature(self.layer.__init__).parameters if self.layer else {}
        return {option: self.defaults.get(option, parameters[option].default) for option in self.options}


_PROBABILITY_SPACE = {"prob": [0.25, 0.5, 0.75, 1.0], "finish": [0.0, 0.15]}

METHODS = {
    "none": MethodEntry(None),
    "gridmix": MethodEntry(
        GridMix,
        ("cells", "mesh_prob", "stripe_alpha", "prob"),
        {"cells": [1.0, 1.5, 2.0, 3.0, 4.0, 8.0], "mesh_prob": [0.0, 0.15, 0.3, 0.5], **_PROBABILITY_SPACE},
        {"GridMix": {}},
        range_options=("cells",),
        exclusions={"stripe_alpha": "mesh_prob"},
    ),
    "cutmix": MethodEntry(
        CutMix, ("alpha", "prob"), {"alpha": (0.2, 4.0), **_PROBABILITY_SPACE}, {"CutMix": {}}
    ),
    "mixup": MethodEntry(
        MixUp,
        ("alpha", "prob"),
        {"alpha": (0.1, 2.0), **_PROBABILITY_SPACE},
        {"MixUp (alpha 2)": {"alpha": 2}},
    ),
    "gridmask": MethodEntry(
        GridMask,
        ("period", "keep_ratio", "rotation", "prob"),
        {"keep_ratio": [0.4, 0.5, 0.6, 0.7], "period": [0.2, 0.35, 0.5], **_PROBABILITY_SPACE},
        {"GridMask": {}},
        range_options=("period",),
        fill_option="fill",  # The paper fills with 0 after normalisation, which is the mean.
    ),
    "dropblock": MethodEntry(
        DropBlock,
        ("rate", "block_size"),
        {"rate": (0.02, 0.4), "block_size": [1, 2, 3, 5]},
        {"Dropout": {"rate": 0.25, "block_size": 1}, "DropBlock": {"rate": 0.25, "block_size": 5}},
        defaults={"rate": 0.1, "block_size": 3},
        acts_on_features=True,
    ),
}
