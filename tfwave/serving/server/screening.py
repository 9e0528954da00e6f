"""Rejecting SavedModels whose graphs have side effects."""

from collections.abc import Callable, Iterable, Iterator

from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.python.framework import op_def_registry

from tfwave.errors import InputError

# TensorFlow marks nearly every operation with a side effect as stateful. These affect only the session.
_ALLOWED_STATEFUL_OPS = {
    *("VarHandleOp", "VarIsInitializedOp", "ReadVariableOp", "AssignVariableOp", "DisableCopyOnRead"),
    *("StatefulPartitionedCall", "If", "Case", "While", "Assert", "RestoreV2"),
}
# These have effects outside the session but are not marked as stateful.
_DENIED_OP_PREFIXES = ("ReadFile", "MatchingFiles", "ImmutableConst", "PyFunc", "Abort", "Debug", "Xla", "_")


def validate_graph_ops(meta_graph: MetaGraphDef) -> None:
    """Check the operations that loading a graph or calling its signatures would run.

    Args:
        meta_graph: The graph of a SavedModel.

    Raises:
        InputError: One of them accesses files, the network or Python.
    """
    if denied := sorted(filter(_has_side_effects, _find_executed_ops(meta_graph))):
        raise InputError(f"the SavedModel would run {', '.join(denied)}, which tfwave serve does not allow")


def _find_executed_ops(meta_graph: MetaGraphDef) -> set[str]:
    """Excludes unreachable operations: every SavedModel can write a checkpoint, but no server asks it to."""
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    bodies = {
        function.signature.name: function.node_def for function in meta_graph.graph_def.library.function
    }
    roots = [meta_graph.saver_def.restore_op_name]
    roots += [
        name for collection in meta_graph.collection_def.values() for name in collection.node_list.value
    ]
    roots += [
        info.name for signature in meta_graph.signature_def.values() for info in signature.outputs.values()
    ]
    node_names = _find_reachable(_get_node_names(roots), lambda name: _get_node_names(nodes[name].input))
    executed = [nodes[name] for name in node_names]

    def find_callees(callers: Iterable[NodeDef]) -> set[str]:
        return {name for node in callers for name in _get_referenced_names(node) if name in bodies}

    function_names = _find_reachable(find_callees(executed), lambda name: find_callees(bodies[name]))
    executed += [node for name in function_names for node in bodies[name]]
    return {node.op for node in executed}


def _find_reachable(roots: Iterable[str], get_neighbors: Callable[[str], Iterable[str]]) -> set[str]:
    visited: set[str] = set()
    frontier = set(roots)
    while frontier:
        visited |= frontier
        frontier = {neighbor for name in frontier for neighbor in get_neighbors(name)} - visited
    return visited


def _get_node_names(tensor_names: Iterable[str]) -> Iterator[str]:
    return (name.lstrip("^").partition(":")[0] for name in tensor_names if name)


def _get_referenced_names(node: NodeDef) -> Iterator[str]:
    """Yield every name by which `node` could call a function."""
    yield node.op
    for value in node.attr.values():
        yield from (function.name for function in (value.func, *value.list.func))


def _has_side_effects(op_name: str) -> bool:
    definition = op_def_registry.get(op_name)
    if definition is None or op_name.startswith(_DENIED_OP_PREFIXES):
        return True
    return definition.is_stateful and op_name not in _ALLOWED_STATEFUL_OPS
