"""The requests that a server replays before it accepts real ones, so that the first caller does not wait."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from tfwave.tiling import PROFILE_SIZE

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"


def write_warmup(directory: Path, signatures: Collection[str], conditioned_channels: int) -> None:
    """Write one small request for each signature.

    Args:
        directory: A SavedModel.
        signatures: The names of its signatures.
        conditioned_channels: The native input channel count of one of its conditioned networks, if any.
    """
    rng = np.random.default_rng(0)
    pixels = rng.integers(96, 160, (1, 32, 32, 3), np.uint8)
    image, tile = pixels / np.float32(255), rng.random((1, 32, 32, conditioned_channels), np.float32)
    requests: Mapping[str, Mapping[str, object]] = {
        "serving_default": {"image": image},
        "uint8": {"image": pixels},
        "encoded": {"image_bytes": [tf.io.encode_png(pixels[0]).numpy()]},
        "stack": {"image": rng.random((1, 2, 32, 32, 1), np.float32)},
        "mosaic": {"image": image[..., :1], "pattern": [b"RGGB"]},
        "tile": {"image": image, "mean": image.mean((1, 2))},
        "conditioned_tile": {"image": tile, "profile": np.full((1, PROFILE_SIZE), 0.1, np.float32)},
        "profile": {"blocks": tile[None], "noise_scale": [1.0]},
        "spec": {"channels": [3]},
        "info": {"key": [b"halo"]},
    }
    (directory / WARMUP_FILE).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(directory / WARMUP_FILE)) as writer:
        for signature in signatures:
            tensors = {name: tf.make_tensor_proto(value) for name, value in requests[signature].items()}
            request = PredictRequest(model_spec={"signature_name": signature}, inputs=tensors)
            log = PredictionLog(predict_log={"request": request})
            writer.write(log.SerializeToString(deterministic=True))


def read_warmup(directory: Path) -> list[PredictRequest]:
    """Return the warm-up requests of the SavedModel in `directory`, or none if it has no such file."""
    if not (directory / WARMUP_FILE).is_file():
        return []
    records = tf.data.TFRecordDataset(str(directory / WARMUP_FILE)).as_numpy_iterator()
    logs = map(PredictionLog.FromString, records)
    return [log.predict_log.request for log in logs if log.HasField("predict_log")]
