"""Runs in a process of its own, since devices are fixed at start-up: CASE RECIPE IMAGES OUT."""

import json
import os
import sys
from pathlib import Path

case, recipe_path, images, out = sys.argv[1], *map(Path, sys.argv[2:])
if case == "jax":
    sys.modules["tensorflow"] = None
    os.environ |= {"KERAS_BACKEND": "jax", "JAX_NUM_CPU_DEVICES": "2"}

import keras  # noqa: E402
import numpy as np  # noqa: E402

from tfwave import data, models, noise, training  # noqa: E402
from tfwave.training.distribution import detect_devices  # noqa: E402


def overflow_on_last_replica(strategy, prepare_optimizer, prepare_model=training.prepare_model):
    """Return the kernel after a float16 step that overflows, and after a finite one."""
    with strategy.scope():
        conv = keras.layers.Conv2D(1, 1, use_bias=False, kernel_initializer="ones", dtype="mixed_float16")
        model = keras.Sequential([keras.Input((2, 2, 1)), conv])
        model.compile(prepare_optimizer(keras.optimizers.SGD(0.1)), "mse")
        model.optimizer.build(model.trainable_variables)
        prepare_model(model)
    kernels = []
    for last in (6e4, 0.5):
        inputs = np.float32([0.5, last]).reshape(2, 1, 1, 1) * np.ones((2, 2, 1), "float32")
        model.fit(tf.data.Dataset.from_tensors((inputs, inputs * 0)).repeat(), steps_per_epoch=1, verbose=0)
        kernels.append(
            [copy.numpy().item() for copy in strategy.experimental_local_results(conv.kernel.value)]
        )
    return kernels


def prepare_float16_optimizer(optimizer):
    return training.prepare_optimizer(optimizer, "mixed_float16")


def capture_error(action):
    try:
        action()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


def fit_with_accumulation(strategy, prepare_optimizer):
    with strategy.scope():
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile(prepare_optimizer(keras.optimizers.SGD(gradient_accumulation_steps=2)), "mse")
    model.fit(np.ones((2, 1)), np.ones((2, 1)), verbose=0)


def run_training(name, directory, overrides):
    training.train(training.load_recipe(recipe_path, overrides), directory, out / name, devices=devices)


results = {}
if case != "jax":
    import tensorflow as tf
if case == "mirrored":
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    devices = training.TensorFlowDevices(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
else:
    devices = detect_devices()
results["replicas"] = devices.replica_count
run_training("pairs", images, json.loads(os.environ["PAIRS_CHANGES"]))
if case == "jax":
    run_training("noise", images / "clean", {"noise_in": "step", "report_every": 25})
    model = models.GWNet((16,), (1,))
    model.compile("adam", "mse")
    results["losses"] = model.fit(
        data.noisy_patches(images / "clean", 16, 4), epochs=2, steps_per_epoch=30, verbose=0
    ).history["loss"]
    results["sigma"] = float(np.std(noise.Gaussian(25)(np.zeros((4, 64, 64, 3), "float32")))) * 255
    import jax

    patches = jax.ShapeDtypeStruct((16, 16, 16, 3), "float32")
    results["wide"] = jax.eval_shape(noise.wide().pair, patches, np.zeros(2, "int32"))[0].shape
else:
    results["overflow"] = overflow_on_last_replica(devices.strategy, prepare_float16_optimizer)
if case == "mirrored":
    run_training(
        "noise", images / "clean", {"noise_in": "step", "precision": "mixed_float16", "report_every": 25}
    )
    results["stock_overflow"] = overflow_on_last_replica(
        devices.strategy, keras.optimizers.LossScaleOptimizer
    )
    results["accumulation"] = capture_error(
        lambda: fit_with_accumulation(devices.strategy, training.prepare_optimizer)
    )
    results["stock_accumulation"] = capture_error(
        lambda: fit_with_accumulation(devices.strategy, keras.optimizers.get)
    )
    results["uneven"] = capture_error(lambda: run_training("uneven", images / "clean", {"batch": 3}))
if case == "worker":
    results["different"] = capture_error(
        lambda: run_training("different", images / "clean", {"seed": devices.shard[0]})
    )

    def patch_build_only(model):
        model._maybe_symbolic_build = lambda **_: None

    for name, prepare in (("stock_build", lambda model: None), ("stock_logs", patch_build_only)):
        results[name] = capture_error(
            lambda prepare=prepare: overflow_on_last_replica(
                devices.strategy, prepare_float16_optimizer, prepare
            )
        )
    devices.check_workers_equal(0)
(out / f"{devices.shard[0]}.json").write_text(json.dumps(results))
