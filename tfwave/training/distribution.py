"""Distribution of a run over one device, all local devices, or the cluster in TF_CONFIG."""

import contextlib
import json
import os
from contextlib import AbstractContextManager
from typing import Any

import keras

from tfwave.errors import InputError
from tfwave.hardware import configure_tensorflow, has_bfloat16


class Devices:
    """One process with one device.

    Attributes:
        replica_count: The number of devices over all workers.
        shard: This worker's index and the worker count. Worker 0 writes the run directory.
        has_accelerator: Whether the devices are GPUs or TPUs.
        default_precision: The dtype policy that `precision = "auto"` selects.
    """

    replica_count = 1
    shard = (0, 1)
    has_accelerator = False
    default_precision = "float32"

    def __str__(self) -> str:
        kind = ("accelerator" if self.has_accelerator else "CPU") + "s" * (self.replica_count > 1)
        return f"{self.replica_count} {kind}, with {keras.backend.backend()}"

    def scope(self) -> AbstractContextManager[Any]:
        """Return the context in which to create variables."""
        return contextlib.nullcontext()

    def fit(self, model: keras.Model, batches: Any, batch_size: int, **options: Any) -> None:
        """Call `model.fit(**options)` on this worker's shard of `batches`, of global size `batch_size`."""
        with self.scope():
            model.fit(batches, **options)

    def check_workers_equal(self, *values: int) -> bool:
        """Wait for all workers, and return True if they passed the same `values`."""
        return True


class TensorFlowDevices(Devices):
    """TensorFlow's devices. To join a cluster, create this before TensorFlow runs any operation.

    Args:
        strategy: A `tf.distribute.Strategy`. Defaults to the cluster in TF_CONFIG, or else all local GPUs.

    Raises:
        InputError: If TF_CONFIG is invalid.
    """

    def __init__(self, strategy: Any = None) -> None:
        import tensorflow as tf

        # TensorFloat-32 would round the image to 10 bits in the float32 wavelet layers.
        configure_tensorflow(exact_float32=True)
        gpus = tf.config.get_visible_devices("GPU")
        if strategy is None and _has_cluster():
            try:
                strategy = tf.distribute.MultiWorkerMirroredStrategy()
            except ValueError as error:
                raise InputError(f"TF_CONFIG cannot be used: {error}") from error
        elif strategy is None and len(tf.config.list_logical_devices("GPU")) > 1:
            strategy = tf.distribute.MirroredStrategy()
        # A single device uses no strategy, because Keras enables XLA only without one.
        self.strategy = strategy
        if strategy is not None:
            self.replica_count = strategy.num_replicas_in_sync
            strategy.distribute_datasets_from_function(self._record_shard)
        self.has_accelerator = bool(gpus)
        if gpus:
            details = map(tf.config.experimental.get_device_details, gpus)
            supports_bfloat16 = all(detail.get("compute_capability", (0, 0)) >= (8, 0) for detail in details)
            self.default_precision = "mixed_bfloat16" if supports_bfloat16 else "mixed_float16"
        elif has_bfloat16():
            self.default_precision = "mixed_bfloat16"

    def _record_shard(self, context: Any) -> Any:
        import tensorflow as tf

        self.shard = (context.input_pipeline_id, context.num_input_pipelines)
        return tf.data.Dataset.range(1).repeat()

    def scope(self) -> AbstractContextManager[Any]:
        return super().scope() if self.strategy is None else self.strategy.scope()

    def fit(self, model: keras.Model, batches: Any, batch_size: int, **options: Any) -> None:
        import tensorflow as tf

        if self.strategy is not None:
            split = batches.rebatch(batch_size // self.replica_count, drop_remainder=True)
            # With infinite cardinality, a distributed dataset keeps the static batch size that noise needs.
            infinite = split.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
            batches = self.strategy.distribute_datasets_from_function(lambda context: infinite)
        # Outside the scope, so that what a callback runs on the chief alone involves no other replica.
        model.fit(batches, **options)

    def check_workers_equal(self, *values: int) -> bool:
        if self.shard[1] == 1:
            return True
        import tensorflow as tf

        local_values = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant([values], "int64")
        )
        return bool((self.strategy.gather(local_values, 0).numpy() == values).all())


class JaxDevices(Devices):
    """All local JAX devices, with data parallelism."""

    def __init__(self) -> None:
        import jax

        if _has_cluster():
            raise InputError("TF_CONFIG defines a cluster, which requires KERAS_BACKEND=tensorflow")
        jax.config.update("jax_default_matmul_precision", "highest")  # Disables TensorFloat-32.
        devices = jax.local_devices()
        self.replica_count = len(devices)
        self.has_accelerator = devices[0].platform != "cpu"
        if self.has_accelerator:
            supports_bfloat16 = str(getattr(devices[0], "compute_capability", "")) not in (
                "6.0",
                "6.1",
                "7.0",
                "7.5",
            )
            self.default_precision = "mixed_bfloat16" if supports_bfloat16 else "mixed_float16"

    def scope(self) -> AbstractContextManager[Any]:
        if self.replica_count == 1:
            return super().scope()
        return keras.distribution.DataParallel(auto_shard_dataset=False).scope()


def _has_cluster() -> bool:
    try:
        return bool(json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster"))
    except (ValueError, AttributeError) as error:
        raise InputError(f"TF_CONFIG is not a JSON object: {error}") from error


def detect_devices() -> Devices:
    """Select the devices for the current Keras backend.

    Returns:
        `TensorFlowDevices` or `JaxDevices`.

    Raises:
        InputError: If the backend is neither TensorFlow nor JAX.
    """
    backend = keras.backend.backend()
    if backend not in ("tensorflow", "jax"):
        raise InputError(f"training requires KERAS_BACKEND=tensorflow or jax, not {backend}")
    return TensorFlowDevices() if backend == "tensorflow" else JaxDevices()
