"""Tracing a function into a graph without duplicate nodes.

TensorFlow adds a node for every Python constant, and `tf.data` copies and optimises the whole graph for each
new iterator, at about 0.2 ms a node. Merging duplicates removes over a third of a mixer's nodes.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def call_deduplicated(function: Callable[..., Any], *tensors: Any) -> Any:
    """Add `function(*tensors)` to the graph that is being traced. `function` must be stateless."""
    traced = tf.function(function, autograph=False).get_concrete_function(*tensors)
    graph_def, outputs = _merge_duplicate_nodes(traced.graph.as_graph_def(), traced.outputs)
    given = [x for x in tf.nest.flatten(tensors, expand_composites=True) if tf.is_tensor(x)]
    input_map = {placeholder.name: x for placeholder, x in zip(traced.inputs, given, strict=True)}
    results = tf.graph_util.import_graph_def(graph_def, input_map, outputs, name="")
    for result, output in zip(results, traced.outputs, strict=True):
        result.set_shape(output.shape)
    remaining = iter(results)
    return tf.nest.map_structure(
        lambda x: None if x is None else next(remaining), traced.structured_outputs, expand_composites=True
    )


def _merge_duplicate_nodes(graph_def: Any, outputs: list[tf.Tensor]) -> tuple[Any, list[str]]:
    """Return a graph with one node for each distinct operation, and the names of `outputs` in it."""
    merged = tf.compat.v1.GraphDef(versions=graph_def.versions)
    first_names, aliases = dict[bytes, str](), dict[str, str]()

    def resolve_name(tensor_name: str) -> str:
        node_name, colon, index = tensor_name.partition(":")
        return aliases[node_name] + colon + index

    for node in graph_def.node:  # A node comes after its inputs.
        name, node.input[:] = node.name, list(map(resolve_name, node.input))
        if node.op != "Placeholder":
            node.name = ""
        aliases[name] = first_names.setdefault(node.SerializeToString(deterministic=True), name)
        if aliases[name] == name:
            node.name = name
            merged.node.append(node)
    return merged, [resolve_name(output.op.inputs[0].name) for output in outputs]  # Each is an Identity.
