"""The options that describe a batch, which all methods share."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.backend import resolve_data_format
from ..utils.validation import validate_choice, validate_integer, validate_number

BOX_FORMATS = (
    "center_yxhw",
    *(prefix + name for prefix in ("", "rel_") for name in ("xyxy", "yxyx", "xywh", "center_xywh")),
)


@dataclasses.dataclass(unsafe_hash=True)
class BatchOptions:
    """How to read a batch. Every augmentation function and layer takes these fields as keyword arguments.

    Args:
        num_classes: For labels with one value per sample or pixel: above 1 they are class ids and are
            returned one-hot; 1 means binary or regression values.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to Keras's setting.
        spatial_rank: The mask covers the last 1, 2 or 3 axes before the channels. Earlier axes share it,
            so `(B, T, H, W, C)` is a video by default and a volume with `spatial_rank=3`.
        image_key: The images' key in a dict. Defaults to `images`, `image` or `pixel_values`.
        label_key: The labels' key in a dict. Defaults to `labels` or `label`.
        aligned_keys: Keys, or indices in a tuple of inputs, that get the images' mask whatever their size.
        passthrough_keys: Keys, or indices in a tuple of inputs, that are left unchanged.
        bounding_box_format: As in Keras.
        min_visibility: A box with a smaller visible fraction is removed.
        ignore_class: A class id, such as 255 or -1, whose one-hot row is all zeros.
        class_weight: A weight per class id, as for `fit`. The mixer then also returns sample weights.

    Example:
        >>> volumes, labels = gm.cutmix(np.zeros((4, 8, 8, 8, 1)), np.eye(4), spatial_rank=3)
    """

    num_classes: int | None = None
    data_format: str | None = None
    spatial_rank: int = 2
    image_key: str | None = None
    label_key: str | None = None
    aligned_keys: Sequence[str | int] = ()
    passthrough_keys: Sequence[str | int] = ()
    bounding_box_format: str = "xyxy"
    min_visibility: float = 0.25
    ignore_class: int | None = None
    class_weight: Any = None

    def __post_init__(self) -> None:
        self.data_format = resolve_data_format(self.data_format)
        if self.num_classes is not None:
            self.num_classes = validate_integer("num_classes", self.num_classes)
        if validate_integer("spatial_rank", self.spatial_rank) > 3:
            raise ValueError(f"`spatial_rank` must be 1, 2 or 3. Received: spatial_rank={self.spatial_rank}")
        self.aligned_keys, self.passthrough_keys = (
            (keys,) if isinstance(keys, str | int) else tuple(keys)
            for keys in (self.aligned_keys, self.passthrough_keys)
        )
        if shared_keys := set(self.aligned_keys) & set(self.passthrough_keys):
            raise ValueError(f"{shared_keys} cannot be in both `aligned_keys` and `passthrough_keys`.")
        validate_choice("bounding_box_format", self.bounding_box_format, BOX_FORMATS)
        self.min_visibility = validate_number("min_visibility", self.min_visibility, 0, 1)
        if self.ignore_class is not None:
            self.ignore_class = validate_integer("ignore_class", self.ignore_class, -(2**31))
        if self.class_weight is not None:
            self.class_weight = _convert_class_weight(self.class_weight)

    @property
    def channels_first(self) -> bool:
        return self.data_format == "channels_first"


OPTION_NAMES = tuple(field.name for field in dataclasses.fields(BatchOptions))


def _convert_class_weight(class_weight: Any) -> tuple[float, ...]:
    """Return the weights in the order of the class ids. As in Keras, a class that is not listed gets 1."""
    if isinstance(class_weight, Mapping):
        class_count = 1 + max(
            (validate_integer("class_weight's key", key, 0) for key in class_weight), default=0
        )
        class_weight = [class_weight.get(class_id, 1.0) for class_id in range(class_count)]
    return tuple(validate_number("class_weight", weight, 0) for weight in class_weight)
