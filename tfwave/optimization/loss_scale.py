"""A workaround for Keras's loss scaling under tf.distribute. A test fails once it is obsolete."""

from typing import Any

import keras

from tfwave.array_types import Tensor


def get_active_strategy() -> Any:
    """Return the current TensorFlow strategy, or None."""
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow as tf

    return tf.distribute.get_strategy() if tf.distribute.has_strategy() else None


@keras.saving.register_keras_serializable("tfwave")
class SharedLossScale(keras.optimizers.LossScaleOptimizer):
    """Skips a step that overflows on any replica. Keras checks only the first, and silently writes NaN."""

    def check_finite(self, grads: list[Tensor]) -> Tensor:
        finite = super().check_finite(grads)
        if get_active_strategy() is None:
            return finite
        import tensorflow as tf

        return tf.distribute.get_replica_context().all_reduce("SUM", 1.0 - tf.cast(finite, "float32")) == 0
