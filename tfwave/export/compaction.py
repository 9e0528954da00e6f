"""Shrinking the functions of a SavedModel, all of which a session processes several times per signature."""

from pathlib import Path

from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.config_pb2 import ConfigProto
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry
from tensorflow.python.saved_model.fingerprinting_utils import write_fingerprint

# Grappler takes seconds per signature on `GraphDenoiser._apply_safeguards`, and does not speed it up.
_UNOPTIMIZED_PREFIX = "__inference__apply_safeguards_"
_UNOPTIMIZED_CONFIG = ConfigProto(
    allow_soft_placement=True, graph_options={"rewrite_options": {"disable_meta_optimizer": True}}
).SerializeToString()


def compact_saved_model(directory: Path) -> None:
    """Rewrite the graph of the SavedModel in `directory` so that it loads faster. Results do not change."""
    path = directory / "saved_model.pb"
    saved_model = SavedModel.FromString(path.read_bytes())
    for function in saved_model.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            # An importer infers the output shapes again, except those of a call, a branch or a loop.
            if "_output_shapes" in node.attr and "Tout" not in node.attr and "body" not in node.attr:
                del node.attr["_output_shapes"]
            if "f" in node.attr and node.attr["f"].func.name.startswith(_UNOPTIMIZED_PREFIX):
                node.attr["config_proto"].s = _UNOPTIMIZED_CONFIG
        compact_function(function)
    path.write_bytes(saved_model.SerializeToString(deterministic=True))
    write_fingerprint(str(directory))


def compact_function(function: FunctionDef) -> None:
    """Merge the equal stateless nodes of `function`, and remove the unused ones, in place."""
    nodes = _merge_equal_nodes(function)
    pending = [*function.ret.values(), *function.control_ret.values()]
    pending += [name for name, node in nodes.items() if _is_stateful(node)]
    used = set()
    while pending:
        if (name := _get_node_name(pending.pop())) in nodes and name not in used:
            used.add(name)
            pending += nodes[name].input
    for index in reversed(range(len(function.node_def))):
        if function.node_def[index].name not in used:
            del function.node_def[index]


def _merge_equal_nodes(function: FunctionDef) -> dict[str, NodeDef]:
    """Redirect all references to the first of equal nodes, and return the nodes by name."""
    first_names: dict[bytes, str] = {}
    replacements: dict[str, str] = {}

    def redirect_reference(reference: str) -> str:
        name = _get_node_name(reference)
        return reference.replace(name, replacements.get(name, name), 1)

    # Tracing adds a node after its inputs, so one pass finds equal subgraphs of any depth.
    for node in function.node_def:
        if not _is_stateful(node):
            inputs = map(redirect_reference, node.input)
            key = NodeDef(op=node.op, input=inputs, device=node.device, attr=node.attr)
            replacements[node.name] = first_names.setdefault(
                key.SerializeToString(deterministic=True), node.name
            )
    for node in function.node_def:
        node.input[:] = map(redirect_reference, list(node.input))
    for outputs in (function.ret, function.control_ret):
        outputs.update({name: redirect_reference(reference) for name, reference in outputs.items()})
    return {node.name: node for node in function.node_def}


def _get_node_name(reference: str) -> str:
    return reference.lstrip("^").partition(":")[0]


def _is_stateful(node: NodeDef) -> bool:
    definition = op_def_registry.get(node.op)
    return definition is None or definition.is_stateful
