import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfwave.export.compaction import compact_saved_model


def test_compaction_merges_and_prunes_only_stateless_nodes(open_export, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None], name="x")], autograph=False)
    def compute(x):
        tf.sin(x)
        tf.raw_ops.Assert(condition=x[0] >= 0, data=["x is negative"])
        return tf.stack([tf.exp(x + 1), tf.exp(x + 1), tf.exp(x + 2), *(tf.random.normal([2]) for _ in "ab")])

    tf.saved_model.save(tf.Module(), tmp_path, compute)
    fingerprint = tf.saved_model.experimental.read_fingerprint(str(tmp_path))
    compact_saved_model(tmp_path)
    (graph,) = SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes()).meta_graphs
    ops = [node.op for function in graph.graph_def.library.function for node in function.node_def]
    assert [ops.count(op) for op in ("Sin", "Exp", "RandomStandardNormal")] == [0, 2, 2]
    assert tf.saved_model.experimental.read_fingerprint(str(tmp_path)) != fingerprint

    call = open_export(tmp_path)
    result = call("serving_default", x=[0, 1])
    np.testing.assert_allclose(result[:3], np.exp([[1, 2], [1, 2], [2, 3]]), rtol=1e-6)
    assert (result[3] != result[4]).all()
    with pytest.raises(tf.errors.InvalidArgumentError, match="x is negative"):
        call("serving_default", x=[-1, 0])
