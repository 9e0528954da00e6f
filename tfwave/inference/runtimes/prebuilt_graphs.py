"""The GWNet presets' OpenVINO graphs, which ship with tfwave so that these presets need no TensorFlow.

A graph is stored without weights, and is bound to the preset's weight file when it is read.
"""

import dataclasses
import json
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tfwave.inference.runtimes import Stage
from tfwave.inference.runtimes.openvino import read_tensorflow_graph
from tfwave.inference.runtimes.openvino_library import CORE, ov, passes
from tfwave.presets import Preset
from tfwave.tiling import NetworkSpec, TilingSpec


def get_graph_path(preset: Preset, channels: int) -> Path:
    """Return the path of the archive that holds the graphs of `preset` for `channels`, if it has any."""
    return preset.weights.parent / "graphs" / f"{preset.name}-{channels}.zip"


def read_spec(preset: Preset, channels: int) -> NetworkSpec:
    """Return the spec of the network of `preset`."""
    with zipfile.ZipFile(get_graph_path(preset, channels)) as archive:
        spec = json.loads(archive.read("spec.json"))
    return NetworkSpec(TilingSpec(**spec["tiling"]), spec["conditioned"])


def read_graph(preset: Preset, channels: int, stage: Stage) -> Any:
    """Return the OpenVINO model of one stage of `preset`, with its weights as constants."""
    with zipfile.ZipFile(get_graph_path(preset, channels)) as archive:
        model = CORE.read_model(archive.read(f"{stage}.xml"), archive.read(f"{stage}.bin"))
    with np.load(preset.weights) as weights:
        for parameter in model.get_parameters():
            if (name := parameter.get_friendly_name().removesuffix(":0")) in weights:
                parameter.output(0).replace(ov.opset13.constant(weights[name].astype(np.float32)).output(0))
                model.remove_parameter(parameter)
    manager = passes.Manager()
    manager.register_pass(passes.ConstantFolding())
    manager.run_passes(model)
    return model


def write_graphs(preset: Preset, channels: int) -> None:
    """Trace the Keras network of `preset`, and write it to `get_graph_path`. This needs TensorFlow."""
    from tfwave.inference.runtimes.frozen_graph import trace_without_weights
    from tfwave.models import load_model

    network = load_model(preset.name)
    members = {"spec.json": json.dumps(dataclasses.asdict(network.spec)).encode()}
    stages: list[Stage] = ["network", "estimator"] if network.conditioned else ["network"]
    for stage in stages:
        model = read_tensorflow_graph(trace_without_weights(network, channels, stage))
        with tempfile.TemporaryDirectory() as directory:
            ov.save_model(model, Path(directory, f"{stage}.xml"), compress_to_fp16=False)
            members |= {path.name: path.read_bytes() for path in sorted(Path(directory).iterdir())}
    with zipfile.ZipFile(get_graph_path(preset, channels), "w") as archive:
        for name, content in members.items():
            # A ZipInfo has a fixed date, so an unchanged graph gives an unchanged file.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
