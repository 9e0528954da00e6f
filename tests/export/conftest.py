import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from tfwave.export import export_model
from tfwave.models import GWNet


@pytest.fixture(scope="session")
def open_export():
    """Load a SavedModel as TensorFlow Serving does, into a session, and return a way to call it."""

    def load(directory):
        session = tf.compat.v1.Session(graph=tf.Graph())
        signatures = SavedModelLoader(str(directory)).load(session, ["serve"]).signature_def
        callables = {}

        def call(name, **inputs):
            (output,) = signatures[name].outputs.values()
            infos = [signatures[name].inputs[alias] for alias in inputs]
            options = CallableOptions(feed=[info.name for info in infos], fetch=[output.name])
            key = options.SerializeToString()
            if key not in callables:
                # Unlike Session.run, and like TensorFlow Serving, a callable does not check input shapes.
                callables[key] = session._make_callable_from_options(options)
            dtypes = (tf.as_dtype(info.dtype).as_numpy_dtype for info in infos)
            return callables[key](*map(np.asarray, inputs.values(), dtypes, strict=True))[0]

        return call

    return load


@pytest.fixture(scope="session")
def small_network():
    """A quick untrained network whose tiles are small enough for the tests' images to need several."""
    network = GWNet((8, 8), (1, 1), conditioned=True)
    rng = np.random.default_rng(0)
    network.set_weights([rng.normal(0, 0.08, weight.shape) for weight in network.weights])
    network.tile_size = 64
    return network


@pytest.fixture(scope="session")
def small_export_directory(small_network, tmp_path_factory):
    return export_model(small_network, tmp_path_factory.mktemp("small"), max_megapixels=1)


@pytest.fixture(scope="session")
def small_export(small_export_directory, open_export):
    return open_export(small_export_directory)


def pytest_collection_modifyitems(items):
    """Keep the users of the export on one xdist worker, so that it is built once."""
    for item in items:
        if "small_export_directory" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("small_export"))
