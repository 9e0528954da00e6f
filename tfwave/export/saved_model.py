"""Writing a SavedModel as the next version of a model."""

import tempfile
from pathlib import Path

import tensorflow as tf

from tfwave.export.compaction import compact_saved_model
from tfwave.export.signatures import create_signatures
from tfwave.export.versions import publish_version
from tfwave.export.warmup import write_warmup
from tfwave.models import Network


def write_saved_model(networks: dict[int, Network], base_path: Path, max_pixels: int) -> Path:
    """Export networks with their safeguards.

    Args:
        networks: The result of `load_float32_networks`.
        base_path: The directory of numbered versions.
        max_pixels: The pixel limit of one request.

    Returns:
        The new version directory.
    """
    module = tf.Module()
    signatures, module.weights = create_signatures(networks, max_pixels)
    # The endpoint that keras.layers.TFSMLayer calls by default.
    default = signatures["serving_default"]
    module.serve = tf.function(
        lambda image: default(image)["denoised"], input_signature=default.input_signature
    )
    base_path.mkdir(parents=True, exist_ok=True)
    # Servers poll the base path, and ignore a directory whose name is not a number.
    with tempfile.TemporaryDirectory(prefix=".export-", dir=base_path) as temporary_directory:
        staging_directory = Path(temporary_directory, "staging")
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(staging_directory), signatures, options)
        compact_saved_model(staging_directory)
        conditioned_channels = next((n.input_channels for n in networks.values() if n.conditioned), 1)
        write_warmup(staging_directory, signatures, conditioned_channels)
        return publish_version(staging_directory, base_path)
