"""The shared body of the augmentations' map functions."""

from typing import Any

from ..core.backend import get_ops
from ..core.seeds import resolve_function_seed
from ..utils.validation import validate_number
from .batch import augment_batch
from .methods.base import Method
from .options import BatchOptions
from .plan import Augmenter, RandomInputs
from .structure import BatchView


def apply_method(
    method: Method, arguments: tuple[Any, ...], prob: Any, seed: Any, options: dict[str, Any]
) -> Any:
    """Augment the batch that `arguments`, the function's `(images, labels, sample_weights)`, make up."""
    while len(arguments) > 1 and arguments[-1] is None:
        arguments = arguments[:-1]
    augmenter = Augmenter((method,), BatchOptions(**options))
    view = BatchView(arguments if len(arguments) > 1 else arguments[0], augmenter.options)
    if callable(prob) or isinstance(prob, str):
        raise ValueError(
            '`prob` must be a number or a scalar tensor. For a schedule, use the layer, and for "auto", the '
            f"layer in `MixedModel`. Received: prob={prob!r}"
        )
    if isinstance(prob, float) or not hasattr(prob, "shape") or type(prob).__module__ == "numpy":
        prob = validate_number("prob", prob, 0, 1)
    seed = resolve_function_seed(get_ops(view.images), seed, view.images)
    return augment_batch(view, augmenter, [RandomInputs(seed, prob)])
