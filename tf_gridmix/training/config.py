"""The training options that `compare`, `tune`, `HyperModel` and the command line share.

This module imports no Keras, so that `--help` can list the options without loading it.
"""

import dataclasses
import os
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..utils.validation import validate_choice, validate_integer, validate_number, validate_positive

type ModelBuilder = Callable[[tuple[int, ...], int], Any]
PRECISIONS = ("auto", "float32", "mixed_bfloat16", "mixed_float16")
OPTIMIZATION_SETTINGS = ("learning_rate", "learning_rate_warmup", "weight_decay", "label_smoothing")


def _declare_option(default: Any, description: str, **argparse_options: Any) -> Any:
    """Return a dataclass field whose metadata defines the command-line flag of the same name."""
    return dataclasses.field(default=default, metadata={"help": description, **argparse_options})


def _declare_setting(description: str) -> Any:
    return _declare_option(None, f"{description}, for all methods", type=float, metavar="X")


@dataclasses.dataclass(frozen=True)
class TrainingConfig:
    """The options that apply to every run of a comparison or sweep.

    Args:
        epochs: The length of a run, for methods that do not set their own.
        model: A keras-hub image preset, or a function `(image_shape, num_classes)` that returns a new
            Keras model from raw pixels to logits or probabilities, or that function's `MODULE:FUNCTION`
            name. A compiled model keeps its optimizer, loss and metrics. Defaults to the built-in CNN.
        batch_size: Images per step, across all replicas. Defaults to 128, or 32 for a preset.
        learning_rate: The peak learning rate. This and the next three apply to methods that do not set
            their own, and have defaults that depend on `model`.
        learning_rate_warmup: The fraction of the steps over which the learning rate rises from 0.
        weight_decay: Decoupled weight decay, as in AdamW.
        label_smoothing: The fraction of each target that is spread evenly over all classes.
        flip: Whether to flip training images horizontally at random.
        crop: Whether to shift training images by up to an eighth of their side.
        augment: `"randaugment"`, or a function without arguments that returns a Keras layer, or its
            `MODULE:FUNCTION` name. The layer runs on raw pixels, after flips and crops and before mixing.
        metric: What ranks methods and trials: `"accuracy"`, `"balanced_accuracy"`, `"macro_f1"` or a
            compiled metric's name. Defaults to accuracy, or to macro F1 for multi-label data.
        image_size: As for `load_data`. A preset's own size is the default for image files.
        labels: As for `load_data`.
        train_size: As for `load_data`.
        precision: A Keras dtype policy, or `"auto"` for the fastest on this device.
        strategy: A `tf.distribute` strategy. Several GPUs are mirrored by default.

    Example:
        >>> from tf_gridmix.training.config import TrainingConfig
        >>> TrainingConfig(epochs=3, flip=True).to_flags()
        ['--epochs', '3', '--flip']
    """

    epochs: int = _declare_option(25, "epochs per run (default 25)", type=int, metavar="N")
    model: ModelBuilder | str | None = _declare_option(
        None,
        "a keras-hub preset, such as hf://timm/resnet18.a1_in1k, or the MODULE:FUNCTION of your own "
        "builder: (image_shape, num_classes) -> keras.Model",
    )
    batch_size: int | None = _declare_option(None, "default 128, or 32 for a preset", type=int, metavar="N")
    learning_rate: float | None = _declare_setting("the peak learning rate")
    learning_rate_warmup: float | None = _declare_setting("the fraction of steps spent in warm-up")
    weight_decay: float | None = _declare_setting("decoupled weight decay, as in AdamW")
    label_smoothing: float | None = _declare_setting("label smoothing")
    flip: bool = _declare_option(False, "flip training images horizontally at random", action="store_true")
    crop: bool = _declare_option(
        False, "shift training images by up to an eighth of their side", action="store_true"
    )
    augment: Callable[[], Any] | str | None = _declare_option(
        None, "randaugment, or a MODULE:FUNCTION that returns a Keras layer; runs before mixing"
    )
    metric: str | None = _declare_option(
        None, "ranks the results: accuracy, balanced_accuracy, macro_f1 or a compiled metric's name"
    )
    image_size: int | None = _declare_option(None, "resize images to N x N", type=int, metavar="N")
    labels: str | Path | None = _declare_option(
        None,
        "a CSV file with a file name and labels in each row, top-level, or a tensorflow-datasets feature",
    )
    train_size: int | None = _declare_option(
        None, "train on N images, and validate on up to 10,000 of the others", type=int, metavar="N"
    )
    precision: str = _declare_option("auto", "auto (default), float32, mixed_bfloat16 or mixed_float16")
    strategy: Any = None

    def __post_init__(self) -> None:
        validate_integer("epochs", self.epochs)
        if self.batch_size is not None:
            validate_integer("batch_size", self.batch_size)
        validate_choice("precision", self.precision, PRECISIONS)
        validate_optimization_settings(self.get_recipe_settings())

    @property
    def preset(self) -> str | None:
        """`model`, if it names a keras-hub preset: a built-in name, a URL or a directory."""
        if not isinstance(self.model, str | Path):
            return None
        name = str(self.model)
        return name if ":" not in name or "://" in name or os.path.isdir(name) else None

    def get_recipe_settings(self) -> dict[str, float]:
        """Return the recipe settings that were given here for all methods."""
        values = {name: getattr(self, name) for name in OPTIMIZATION_SETTINGS}
        return {name: value for name, value in values.items() if value is not None}

    def to_flags(self) -> list[str]:
        """Return the command-line arguments for the options that differ from their defaults, unquoted.

        A function becomes `MODULE:FUNCTION`, which resolves only if it is defined in an importable module.
        """
        flags = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.metadata and value != field.default:
                flags.append(get_flag(field.name))
                if callable(value):
                    flags.append(f"{value.__module__}:{getattr(value, '__qualname__', 'FUNCTION')}")
                elif value is not True:
                    flags.append(str(value))
        return flags


def get_flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def validate_optimization_settings(settings: dict[str, Any]) -> None:
    validate_positive("learning_rate", settings.get("learning_rate", 1))
    validate_number("weight_decay", settings.get("weight_decay", 0), 0)
    for name in ("learning_rate_warmup", "label_smoothing"):
        validate_number(name, settings.get(name, 0), 0, 1)


def import_function(option: str, function: Any) -> Any:
    """Return `function`, imported first if it is a `MODULE:FUNCTION` name."""
    if not isinstance(function, str):
        return function
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(function.replace(".py:", ":"))
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot import {get_flag(option)} {function} as MODULE:FUNCTION: {error}"
        ) from error
