"""OpenVINO, imported so that it sends nothing and cannot hang."""

import os

import numpy as np

from tfwave.errors import import_extra

# Unless told otherwise, OpenVINO reports its own import to an analytics service.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
ov = import_extra("openvino", "fast", "The OpenVINO runtime")
passes = import_extra("openvino.passes", "fast", "The OpenVINO runtime")

CORE = ov.Core()


def _make_first_call() -> None:
    """Two threads that make the process's first call at once deadlock, one holding the GIL and the other a
    C++ static's guard. So it is made here, on a trivial graph, while the import lock keeps others out."""
    value = ov.opset13.parameter([1], np.float32)
    compiled = CORE.compile_model(ov.Model([ov.opset13.relu(value)], [value]), "CPU")
    inputs = {compiled.input(): np.zeros(1, np.float32)}
    compiled.create_infer_request().infer(inputs, share_inputs=True, share_outputs=True)


_make_first_call()
