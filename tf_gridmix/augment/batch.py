"""Augmenting one batch: assign a role to each array, draw a plan, and apply it to all of them."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from ..core.backend import get_ops
from ..core.ops import Ops, Tensor
from .plan import Augmenter, Plan, RandomInputs, draw_plan
from .roles import Field, Roles, assign_roles, convert_per_sample, validate_named_keys
from .structure import BatchView, Path, format_path
from .targets.boxes import mix_boxes
from .targets.dense import DenseLayout, blend_arrays, transform_input
from .targets.labels import apply_class_weight, find_valid_labels, is_averaged, mix_labels, validate_labels


def augment_batch(view: BatchView, augmenter: Augmenter, random_inputs: Sequence[RandomInputs]) -> Any:
    """Return the batch of `view`, in its own structure, with its inputs and targets augmented."""
    xp = get_ops(view.images)
    roles = assign_roles(xp, view, augmenter)
    validate_named_keys(view, augmenter.options)
    if augmenter.mixes_labels and not roles.labels and not roles.boxes:
        raise ValueError(
            "A mixer received images without labels, so the model would train on unmixed labels. Pass "
            "(images, labels) or a dict with 'labels', 'segmentation_masks' or 'bounding_boxes'; `label_key` "
            "selects another key. To mix inside a model, use `tf_gridmix.MixedModel(model, mixer)`."
        )
    weights = _match_weights(xp, view, roles, augmenter) if augmenter.mixes_labels else {}
    labels = []
    for field in roles.labels:
        weight = weights[field.path].value if field.path in weights else None
        validate_labels(xp, field.value, weight, field.layout, augmenter)
        if field.path in weights and augmenter.options.class_weight:
            weight = apply_class_weight(xp, field.value, weight, field.layout, augmenter.options)
        labels.append((field.value, weight))

    inputs, labels, plan = run_kernel(
        xp, roles, labels, augmenter, random_inputs, needs_plan=bool(roles.boxes)
    )
    replacements = {field.path: x for field, x in zip(roles.inputs, inputs, strict=True)}
    for field, (mixed_labels, mixed_weights) in zip(roles.labels, labels, strict=True):
        replacements[field.path] = mixed_labels
        if mixed_weights is not None:
            replacements[weights[field.path].path] = mixed_weights
    for field in roles.boxes:
        replacements[field.path] = run_box_kernel(xp, field.value, plan, augmenter)
        if field.path in weights:
            weight = xp.cast(weights[field.path].value, "float32")
            replacements[weights[field.path].path] = blend_arrays(
                xp, weight, xp.take(weight, plan.source), plan.lam
            )
    return view.rebuild_batch(replacements)


def _match_weights(xp: Ops, view: BatchView, roles: Roles, augmenter: Augmenter) -> dict[Path, Field]:
    """Return the sample weights by target path. They belong to the labels, or else to the first target."""
    targets = [field.path for field in (*roles.labels, *roles.boxes)]
    owner = view.label_key if any(path[0] == view.label_key for path in targets) else targets[0][0]
    weight_paths = {path: (view.weight_key, *path[1:]) for path in targets if path[0] == owner}
    given_paths = {path for path in view.leaves if path[0] == view.weight_key}
    if augmenter.options.class_weight and list(weight_paths) != [
        field.path for field in roles.labels if field.path == (owner,)
    ]:
        raise ValueError(
            f"`class_weight` needs one array of labels. Received: {list(map(format_path, weight_paths))}"
        )
    if not given_paths:
        return {
            path: Field(weight_paths[path], None) for path in weight_paths if augmenter.options.class_weight
        }
    if given_paths != set(weight_paths.values()):
        raise ValueError(
            f"`{view.weight_key}` must be nested in the same way as `{owner}`. "
            f"Received: {sorted(map(format_path, given_paths))} for {sorted(map(format_path, weight_paths))}"
        )
    return {
        path: Field(source, convert_per_sample(xp, format_path(source), view.leaves[source], view.images))
        for path, source in weight_paths.items()
    }


def run_kernel(
    xp: Ops,
    roles: Roles,
    labels: list[tuple[Tensor, Tensor]],
    augmenter: Augmenter,
    random_inputs: Sequence[RandomInputs],
    needs_plan: bool,
) -> tuple[list[Tensor], list[tuple[Tensor, Tensor]], Any]:
    """Return the augmented inputs, the mixed `(labels, weights)` pairs and, if `needs_plan`, the plan."""
    fields = [_squeeze_single_channel(xp, field) for field in roles.inputs]
    inputs, labels, plan = xp.run_fused(
        _augment_arrays,
        [field.value for field in fields],
        labels,
        [RandomInputs(x.seed, xp.cast(x.prob, "float32"), x.selections) for x in random_inputs],
        augmenter=augmenter,
        input_layouts=tuple(field.layout for field in fields),
        label_layouts=tuple(field.layout for field in roles.labels),
        needs_plan=needs_plan,
    )
    inputs = [
        x if given is squeezed else xp.reshape(x, xp.get_shape(given.value))
        for x, given, squeezed in zip(inputs, roles.inputs, fields, strict=True)
    ]
    return inputs, labels, plan


def _squeeze_single_channel(xp: Ops, field: Field) -> Field:
    """Remove a last axis of size 1, since XLA does not vectorise a kernel whose output has one."""
    if field.layout is None or field.layout.channel_axis != -1 or field.value.shape[-1] != 1:
        return field
    return Field(
        field.path, xp.reshape(field.value, xp.get_shape(field.value)[:-1]), field.layout.without_channels()
    )


def run_box_kernel(xp: Ops, boxes: dict[str, Tensor], plan: Plan, augmenter: Augmenter) -> dict[str, Tensor]:
    """Mix boxes in a kernel of their own, so that a varying number of boxes does not slow the images."""
    options = augmenter.options
    return xp.run_fused(
        mix_boxes, boxes, plan, box_format=options.bounding_box_format, min_visibility=options.min_visibility
    )


def _augment_arrays(
    xp: Ops,
    inputs: list[Tensor],
    labels: list[tuple[Tensor, Tensor]],
    random_inputs: list[RandomInputs],
    *,
    augmenter: Augmenter,
    input_layouts: tuple[DenseLayout, ...],
    label_layouts: tuple[DenseLayout | None, ...],
    needs_plan: bool,
) -> tuple[list[Tensor], list[tuple[Tensor, Tensor]], Plan | None]:
    shape, options = xp.get_shape(inputs[0]), augmenter.options
    # Compiled code cannot raise on an invalid label. Such a sample is mixed into no other.
    validity = [
        xp.equal(xp.sum(xp.reshape(xp.cast(~is_valid, "int32"), (shape[0], -1)), 1), 0)
        for (x, _), layout in zip(labels, label_layouts, strict=True)
        if is_averaged(layout, augmenter)
        and (is_valid := find_valid_labels(xp, x, layout, options)) is not None
    ]
    is_valid_partner = functools.reduce(operator.and_, validity) if validity else None
    plan = draw_plan(
        xp, augmenter, random_inputs, shape[0], input_layouts[0].get_sizes(shape), is_valid_partner
    )
    return (
        [
            transform_input(xp, x, layout, plan, augmenter.fill_values)
            for x, layout in zip(inputs, input_layouts, strict=True)
        ],
        [
            mix_labels(xp, *pair, layout, plan, options)
            for pair, layout in zip(labels, label_layouts, strict=True)
        ],
        plan._replace(erase_masks=()) if needs_plan else None,
    )
