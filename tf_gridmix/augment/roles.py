"""Deciding what each array of a batch is. An array with two plausible readings is an error."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ..core.ops import Ops, Tensor, get_dtype
from .options import BatchOptions
from .plan import Augmenter
from .structure import BatchView, Path, format_path, get_rank
from .targets.boxes import convert_boxes, is_box_dict
from .targets.dense import DenseLayout, compare_sizes, get_image_layout, list_candidate_layouts

SEGMENTATION_KEYS = {"segmentation_masks", "segmentation_mask", "masks", "mask"}
BOX_KEYS = {"bounding_boxes", "boxes", "bboxes", "bbox"}
KEYPOINT_KEYS = {"keypoints", "landmarks"}
_OPTIONS_HINT = (
    "Name it in `aligned_keys` to apply the images' mask, or in `passthrough_keys` to leave it unchanged."
)


class Field(NamedTuple):
    path: Path
    value: Any
    layout: DenseLayout | None = None


class Roles(NamedTuple):
    """The fields that a call changes. All others pass through."""

    inputs: list[Field]  # The images, then the arrays that are aligned with them.
    labels: list[Field]
    boxes: list[Field]


def assign_roles(xp: Ops, view: BatchView, augmenter: Augmenter) -> Roles:
    options, images = augmenter.options, _convert_images(xp, view, augmenter)
    roles = Roles([Field(view.image_path, images, get_image_layout(options))], [], [])
    for path, value in view.leaves.items():
        keys, name = set(path), format_path(path)
        if path == view.image_path or path[0] == view.weight_key or keys & set(options.passthrough_keys):
            continue
        is_named, is_input = bool(keys & set(options.aligned_keys)), path[0] == view.input_key
        is_mask = bool(keys & SEGMENTATION_KEYS) and not is_input and get_rank(value) > options.spatial_rank
        is_boxes = (is_box_dict(value) or bool(keys & BOX_KEYS)) and not is_named
        is_keypoints = bool(keys & KEYPOINT_KEYS) and not is_named
        is_label = path[0] == view.label_key or is_mask or (path[0] == "segmentation_masks")
        if not augmenter.mixes_labels and (is_label or is_boxes or is_keypoints):
            continue
        if is_keypoints:
            raise ValueError(
                f"`{name}` holds keypoints, which mixing may hide. Name it in `passthrough_keys`."
            )
        if is_boxes:
            if options.spatial_rank != 2:
                raise ValueError(f"`{name}` holds 2D boxes. Received: spatial_rank={options.spatial_rank}")
            roles.boxes.append(Field(path, convert_boxes(xp, name, value, images.shape[0])))
        elif is_label:
            labels = convert_per_sample(xp, name, value, images)
            layout = _find_label_layout(name, labels, images, augmenter, is_named, is_mask)
            if layout is None and path[0] == "segmentation_masks":
                raise ValueError(
                    f"`{name}` must have a value per pixel. Received shape {tuple(labels.shape)}"
                )
            roles.labels.append(Field(path, labels, layout))
        elif layout := _find_aligned_layout(name, value, images, augmenter, is_named, is_input):
            _validate_fill(name, value, augmenter)
            roles.inputs.append(Field(path, convert_per_sample(xp, name, value, images), layout))
    return roles


def validate_named_keys(view: BatchView, options: BatchOptions) -> None:
    """Raise if `aligned_keys` or `passthrough_keys` names a key that the batch lacks."""
    present = {key for path in view.leaves for key in path}
    if missing := [key for key in (*options.aligned_keys, *options.passthrough_keys) if key not in present]:
        raise ValueError(
            f"The batch has no key {missing[0]!r}, which `aligned_keys` or `passthrough_keys` names. "
            f"It has: {', '.join(map(format_path, view.leaves))}"
        )


def convert_per_sample(xp: Ops, name: str, value: Any, images: Tensor) -> Tensor:
    """Return `value` as a dense tensor with one entry per image."""
    value = np.asarray(value) if isinstance(value, list | int | float) else value
    if get_rank(value) < 0 or hasattr(value, "ragged_rank"):
        raise ValueError(
            f"`{name}` must be a dense numeric array. Received a {type(value).__name__}: {value!r:.200}"
        )
    shape, image_shape = tuple(value.shape), tuple(images.shape)
    if not shape or compare_sizes(shape[:1], image_shape[:1]) is False:
        raise ValueError(
            f"`{name}` must have one entry per image. "
            f"Received: {name} of shape {shape} for images of shape {image_shape}"
        )
    return xp.convert_to_tensor(value)


def _convert_images(xp: Ops, view: BatchView, augmenter: Augmenter) -> Tensor:
    images, options = view.images, augmenter.options
    shape = tuple(images.shape)
    if hasattr(images, "ragged_rank") or getattr(images, "is_nested", False):
        raise ValueError(f"The images are ragged, with shape {shape}. Resize or pad them to one size.")
    if len(shape) < options.spatial_rank + 2:
        axes = ("length", "height, width", "depth, height, width")[options.spatial_rank - 1]
        layout = f"(batch, channels, {axes})" if options.channels_first else f"(batch, {axes}, channels)"
        advice = (
            "Add a channel axis if it is missing, or lower `spatial_rank`: 1D signals need spatial_rank=1."
        )
        if _is_unbatched(view, options):
            advice = "Batch first: call `.batch()` before `.map()`. 1D signals need spatial_rank=1."
        raise ValueError(f"Expected a batch of shape {layout}. Received shape {shape}. {advice}")
    _validate_fill("images", images, augmenter)
    return xp.convert_to_tensor(images)


def _is_unbatched(view: BatchView, options: BatchOptions) -> bool:
    """Return whether images of too low a rank look like a single sample."""
    shape = tuple(view.images.shape)
    labels = next((value for path, value in view.leaves.items() if path[0] == view.label_key), None)
    label_shape = (
        None
        if labels is None or is_box_dict(labels)
        else tuple(np.shape(labels) if isinstance(labels, list | int | float) else labels.shape)
    )
    if label_shape is not None and len(label_shape) < 2:
        return label_shape[:1] != shape[:1]
    has_channel_axis = (
        len(shape) == options.spatial_rank + 1 and (shape[0 if options.channels_first else -1] or 1) <= 4
    )
    sizes = shape[1:] if options.channels_first else shape[:-1]
    return has_channel_axis and (label_shape is None or label_shape[: len(sizes)] == sizes)


def _validate_fill(name: str, array: Tensor, augmenter: Augmenter) -> None:
    if "int" in (dtype := get_dtype(array)):
        limits = np.iinfo(dtype)
        for fill in augmenter.fill_values:
            if fill % 1 or not limits.min <= fill <= limits.max:
                raise ValueError(
                    f"For {dtype} {name}, `fill` must be a whole number from {limits.min} to {limits.max}. "
                    f"Received: fill={fill}"
                )


def _match_layout(
    value: Any, images: Tensor, options: BatchOptions
) -> tuple[DenseLayout | None, bool | None]:
    """Return the best layout for `value`, and whether its sizes are the images' (None if unknown)."""
    expected = get_image_layout(options).get_sizes(tuple(images.shape))
    layouts = list_candidate_layouts(get_rank(value), len(images.shape), options)
    matches = [(layout, compare_sizes(layout.get_sizes(tuple(value.shape)), expected)) for layout in layouts]
    return min(matches, key=lambda match: (True, None, False).index(match[1]), default=(None, False))


def _force_layout(name: str, value: Any, images: Tensor, options: BatchOptions) -> DenseLayout:
    layout, is_same_size = _match_layout(value, images, options)
    if layout is None:
        raise ValueError(
            f"`{name}` is in `aligned_keys`, but has no {options.spatial_rank} spatial axes. "
            f"Received: {getattr(value, 'shape', type(value).__name__)}"
        )
    expected = get_image_layout(options).get_sizes(tuple(images.shape))
    if is_same_size is False and layout.without_channels().get_sizes(tuple(value.shape)) == expected:
        return layout.without_channels()  # For example (B, N, H, W) instance masks.
    return dataclasses.replace(layout, needs_resize=not is_same_size)


def _find_label_layout(
    name: str, labels: Tensor, images: Tensor, augmenter: Augmenter, is_named: bool, is_mask: bool
) -> DenseLayout | None:
    """Return the layout of a label map, or None for a label per sample."""
    options, shape = augmenter.options, tuple(labels.shape)
    if is_named:
        return _force_layout(name, labels, images, options)
    layout, is_same_size = _match_layout(labels, images, options)
    if len(shape) == 2 and layout is not None and not is_mask:
        # Beside 1D signals, this is a row per sample or a label per step.
        if (
            is_same_size is False
            or shape[1] in (1, options.num_classes or 1)
            or (is_same_size is None and shape[1])
        ):
            return None
        if "float" in get_dtype(labels):
            raise ValueError(
                f"`{name}` of shape {shape} may be one row per signal or one value per step. Pass "
                f"num_classes={shape[1]} for rows, or name it in `aligned_keys` for a value per step."
            )
    if is_same_size is not False:
        return layout
    if len(shape) > 2 and augmenter.pastes:
        raise ValueError(
            f"`{name}` with a value per pixel must have the images' height and width: resize one of them, "
            f"check `data_format` and `spatial_rank`, or name it in `aligned_keys` to resample the mask. "
            f"Received: {name} of shape {shape} for images of shape {tuple(images.shape)}"
        )
    return None


def _find_aligned_layout(
    name: str, value: Any, images: Tensor, augmenter: Augmenter, is_named: bool, is_input: bool
) -> DenseLayout | None:
    """Return the layout of an array that gets the images' mask, or None if it passes through."""
    if is_named:
        return _force_layout(name, value, images, augmenter.options)
    layout, is_same_size = _match_layout(value, images, augmenter.options)
    if get_rank(value) <= 2 and not is_same_size:
        return None
    description = f"`{name}` has shape {tuple(value.shape)} and the images have shape {tuple(images.shape)}"
    if is_same_size is None:
        raise ValueError(f"{description}, so their sizes cannot be compared. {_OPTIONS_HINT}")
    if not is_same_size:
        if augmenter.mixes_labels:
            raise ValueError(f"{description}, so it would no longer match a mixed image. {_OPTIONS_HINT}")
        return None
    is_like_images = get_dtype(value) == get_dtype(images) and tuple(value.shape) == tuple(images.shape)
    may_be_ids = "float" not in get_dtype(value) and not is_input and not is_like_images
    if may_be_ids and (augmenter.blends or augmenter.fill_values):
        raise ValueError(
            f"{description}. Its dtype is {get_dtype(value)}, so it may be an input or a map of class ids, "
            "which must not be blended or erased. Name an input in `aligned_keys`, or use the key "
            "'segmentation_masks'."
        )
    return layout
