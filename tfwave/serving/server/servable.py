"""One loaded version of a model."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf
from grpc import StatusCode
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef
from tensorflow.python.saved_model.loader_impl import SavedModelLoader
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from tfwave.export.warmup import read_warmup
from tfwave.inference import Engine
from tfwave.serving import limits
from tfwave.serving.errors import StatusError
from tfwave.serving.server.screening import validate_graph_ops
from tfwave.serving.signature_engine import Inputs, SignatureEngine, read_network_specs
from tfwave.serving.tensors import read_tensor

DEFAULT_SIGNATURE = "serving_default"
WARMUP_SECONDS = 600

_STATUS_CODES = {code.value[0]: code for code in StatusCode}
# These graph optimizations double the loading time of a tfwave export, and do not speed up its convolutions.
_DISABLED_PASSES = (
    *("constant_folding", "arithmetic_optimization", "dependency_optimization"),
    *("loop_optimization", "shape_optimization", "common_subgraph_elimination"),
)
_SESSION_CONFIG = tf.compat.v1.ConfigProto(
    graph_options={
        "rewrite_options": dict.fromkeys(_DISABLED_PASSES, "OFF")
        | {"meta_optimizer_iterations": "ONE", "memory_optimization": "NO_MEM_OPT"}
    }
)


class Servable(ABC):
    """A version that is ready for requests.

    Attributes:
        version: Its number.
        signatures: Its signatures by name.
    """

    version: int
    signatures: dict[str, SignatureDef]

    def predict(self, request: PredictRequest, timeout: float) -> dict[str, np.ndarray]:
        """Validate a request against its signature, and run it.

        Args:
            request: The signature and its inputs.
            timeout: Seconds allowed.

        Returns:
            The requested outputs by name.

        Raises:
            StatusError: The request is invalid, fails or times out.
        """
        name = request.model_spec.signature_name or DEFAULT_SIGNATURE
        if name not in self.signatures:
            raise StatusError(f'Serving signature key "{name}" not found.', StatusCode.FAILED_PRECONDITION)
        signature = self.signatures[name]
        if set(request.inputs) != set(signature.inputs):
            raise StatusError(
                f"the signature's inputs are {sorted(signature.inputs)}, not {sorted(request.inputs)}"
            )
        aliases = list(request.output_filter or signature.outputs)
        if len(set(aliases) & set(signature.outputs)) != len(aliases):
            raise StatusError(f"output_filter must name each of {sorted(signature.outputs)} at most once")
        for alias, info in signature.inputs.items():
            if request.inputs[alias].dtype != info.dtype:
                raise StatusError(f"input '{alias}' must have the type {tf.as_dtype(info.dtype).name}")
        inputs = {alias: read_tensor(tensor) for alias, tensor in request.inputs.items()}
        outputs = self.run_signature(name, inputs, timeout)
        return {alias: outputs[alias] for alias in aliases}

    @abstractmethod
    def run_signature(self, name: str, inputs: Inputs, timeout: float) -> dict[str, np.ndarray]:
        """Run a signature.

        Args:
            name: A key of `signatures`.
            inputs: Arrays with the signature's names and dtypes.
            timeout: Seconds allowed.

        Returns:
            All outputs by name.

        Raises:
            StatusError: An input is invalid, or the call fails or times out.
        """

    @abstractmethod
    def get_engine(self) -> Engine:
        """Return an engine that runs this version's networks in this process.

        Raises:
            TfwaveError: The version is not a tfwave export.
        """


class SavedModelServable(Servable):
    """A SavedModel in a session, as TensorFlow Serving runs it. Construction replays its warm-up requests.

    Args:
        directory: A version directory.

    Raises:
        InputError: The graph has side effects.
    """

    def __init__(self, directory: Path) -> None:
        self.version = int(directory.name)
        loader = SavedModelLoader(str(directory))
        validate_graph_ops(loader.get_meta_graph_def_from_tags(["serve"]))
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=_SESSION_CONFIG)
        self.signatures = dict(loader.load(self._session, ["serve"]).signature_def)
        for request in read_warmup(directory):
            self.predict(request, WARMUP_SECONDS)

    def run_signature(self, name: str, inputs: Inputs, timeout: float) -> dict[str, np.ndarray]:
        """See `Servable.run_signature`."""
        signature = self.signatures[name]
        with translate_graph_errors():
            outputs = self._session.run(
                {alias: info.name for alias, info in signature.outputs.items()},
                {signature.inputs[alias].name: array for alias, array in inputs.items()},
                tf.compat.v1.RunOptions(timeout_in_ms=max(int(timeout * 1000), 1)),
            )
        return {
            alias: np.asarray(value, object if isinstance(value, bytes) else None)
            for alias, value in outputs.items()
        }

    def get_engine(self) -> Engine:
        """See `Servable.get_engine`."""
        return _ServableEngine(self)


class _ServableEngine(SignatureEngine):
    # With two tiles in flight, the safeguards of one run during the network of the other.
    workers = 2

    def __init__(self, servable: Servable) -> None:
        self.version = servable.version
        self.model_name = f"export version {servable.version}"
        self._servable = servable
        self._specs = read_network_specs(servable.signatures, self._call_signature, "the served model")

    def _call_signature(self, signature: str, inputs: Inputs) -> np.ndarray:
        (output,) = self._servable.run_signature(signature, inputs, limits.MAX_REST_SECONDS).values()
        return output


@contextmanager
def translate_graph_errors() -> Iterator[None]:
    """Raise TensorFlow's errors as `StatusError`, without node names or the server's stack."""
    try:
        yield
    except ValueError as error:  # An input has the wrong rank.
        raise StatusError(str(error)) from None
    except tf.errors.OpError as error:
        root = error
        while isinstance(root.__context__, tf.errors.OpError):
            root = root.__context__
        message = re.sub(r"\{\{.*?\}\}", "", root.message.partition("\n\t [[")[0]).strip()
        assertion = re.search(r"assertion failed: \[(.*)\]$", message)
        raise StatusError(assertion[1] if assertion else message, _STATUS_CODES[root.error_code]) from None
