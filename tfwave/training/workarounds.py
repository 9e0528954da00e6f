"""Workarounds for Keras bugs under tf.distribute. Each has a test that fails once it is obsolete."""

from collections.abc import Callable
from typing import Any

import keras

from tfwave.array_types import Tensor
from tfwave.errors import InputError
from tfwave.optimization.loss_scale import SharedLossScale, get_active_strategy


def prepare_optimizer(optimizer: keras.Optimizer | str, dtype: str | None = None) -> keras.Optimizer:
    """Make an optimizer safe for the precision and the strategy. Call it inside the strategy's scope.

    Args:
        optimizer: An optimizer or its name.
        dtype: The model's dtype policy. Defaults to the global policy.

    Returns:
        The optimizer, wrapped in `SharedLossScale` if it needs or already has loss scaling.

    Raises:
        InputError: If the optimizer accumulates gradients under a strategy.
    """
    optimizer = keras.optimizers.get(optimizer)
    has_loss_scale = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    inner, strategy = optimizer.inner_optimizer if has_loss_scale else optimizer, get_active_strategy()
    if inner.gradient_accumulation_steps and strategy is not None:
        raise InputError("gradient_accumulation_steps is not supported under a tf.distribute strategy")
    if isinstance(optimizer, SharedLossScale):
        return optimizer
    if has_loss_scale:
        return SharedLossScale(inner, optimizer.initial_scale, optimizer.dynamic_growth_steps)
    policy = keras.config.dtype_policy() if dtype is None else keras.dtype_policies.get(dtype)
    return SharedLossScale(inner) if policy.compute_dtype == "float16" else optimizer


def prepare_model(model: keras.Model) -> keras.Model:
    """Patch a model to `fit` under MultiWorkerMirroredStrategy. Call it inside the strategy's scope.

    There, Keras cannot build from a distributed batch, and reduces its logs along a missing axis.

    Args:
        model: A built model. It is modified in place.

    Returns:
        `model`.
    """
    if get_active_strategy() is None:
        return model
    import tensorflow as tf

    def add_log_axis(step: Callable[[Any], dict[str, Tensor]]) -> Callable[[Any], dict[str, Tensor]]:
        return lambda data: {name: value[None] for name, value in step(data).items()}

    if isinstance(get_active_strategy(), tf.distribute.MultiWorkerMirroredStrategy):
        model._maybe_symbolic_build = lambda iterator=None, data_batch=None: None
        model.train_step, model.test_step = add_log_axis(model.train_step), add_log_axis(model.test_step)
    return model
