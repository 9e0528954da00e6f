import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tfwave.data.shutdown import EXIT_TIMEOUT_SECONDS

pytestmark = pytest.mark.slow

SCRIPT = """
import atexit, sys, time
import tensorflow as tf
from tfwave.data import noisy_patches, patch_sampler, shutdown

directory, case = sys.argv[1:]
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
host_iterator = iter(tf.data.Dataset.range(7, 9))
# Exit handlers run in reverse order, so this one follows tfwave's.
atexit.register(lambda: print(int(next(host_iterator)), time.monotonic() - exit_time, flush=True))
if case == "stock":
    atexit.unregister(shutdown.get_python_call_gate().close)
# Separate globals: a blocked thread would keep this script's globals, and so its iterators, alive.
scope = {"sleep": time.sleep, "sample": patch_sampler.PatchSampler.sample_patches}
patch_sampler.PatchSampler.sample_patches = eval("lambda *args: sleep(0.5) or sample(*args)", scope)
with strategy.scope():
    batches = noisy_patches(directory, 8, 2)
iterators = [iter(batches), iter(strategy.experimental_distribute_dataset(batches))]
for iterator in iterators:
    next(iterator)
print("exiting", flush=True)
exit_time = time.monotonic()
"""


def run_until_exit(directory, case, timeout):
    """Run a script that ends while patches are being sampled. Return its exit code and remaining output."""
    Image.fromarray(np.zeros((8, 8), "uint8")).save(directory / "a.png")
    with subprocess.Popen([sys.executable, "-c", SCRIPT, directory, case], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"exiting\n"
            return process.wait(timeout), process.stdout.read()
        finally:
            process.kill()


def test_exit_succeeds_and_leaves_host_iterators_usable(tmp_path):
    exit_code, output = run_until_exit(tmp_path, "gated", timeout=120)
    host_element, wait_seconds = output.split()
    assert (exit_code, host_element) == (0, b"7")
    assert float(wait_seconds) < EXIT_TIMEOUT_SECONDS  # Otherwise the gate lost count of its calls.


def test_tensorflow_still_hangs_without_workaround(tmp_path):
    with pytest.raises(subprocess.TimeoutExpired):
        run_until_exit(tmp_path, "stock", timeout=5)
