"""tfwave inside another program: forks, pickling, thread limits and GPU settings."""

import multiprocessing
import pickle
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import tfwave
from tests.sample_images import photograph, with_noise
from tfwave import hardware
from tfwave.inference import get_local_engine
from tfwave.models import GWNet

NOISY = with_noise(photograph(32, 32))


@pytest.fixture
def eight_cpus(monkeypatch):
    monkeypatch.setattr(hardware, "_count_available_cpus", lambda: 8)
    monkeypatch.setattr("os.process_cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    yield
    hardware.set_thread_limit(None)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_denoiser_raises_in_forked_process():
    denoiser, context = tfwave.Denoiser(), multiprocessing.get_context("fork")
    denoiser(NOISY)
    receiver, sender = context.Pipe()

    def denoise_in_child():
        for denoise in (denoiser, tfwave.denoise):
            with pytest.raises(RuntimeError) as error:
                denoise(NOISY)
            sender.send(str(error.value))

    (child := context.Process(target=denoise_in_child)).start()
    try:
        for _ in range(2):
            assert receiver.poll(30)
            assert '"spawn"' in receiver.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.parametrize(
    "create_model", [lambda: "gwnet-fast", pytest.param(lambda: GWNet((8,), (1,)), marks=pytest.mark.slow)]
)
def test_denoiser_survives_pickling(create_model):
    denoiser = tfwave.Denoiser(create_model(), strength=0.5)
    expected = denoiser(NOISY)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(denoiser))(NOISY), expected)


@pytest.mark.parametrize(
    ("variable", "limit", "expected"),
    [("1", None, 1), ("4,2", None, 4), ("64", None, 8), ("0", None, 8), ("all", None, 8), ("1", 3, 3)],
)
def test_get_cpu_count_honors_limits(eight_cpus, monkeypatch, variable, limit, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    hardware.set_thread_limit(limit)
    assert hardware.get_cpu_count() == expected


def test_count_available_cpus_honors_cgroup_quota(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("os.path.exists", lambda path: path == "/sys/fs/cgroup/cpu.max")
    with mock.patch("builtins.open", mock.mock_open(read_data="300000 100000\n")):
        assert hardware._count_available_cpus.__wrapped__() == 3


def test_openvino_engine_honors_thread_limit(eight_cpus, monkeypatch):
    pytest.importorskip("openvino")
    from tfwave.inference.runtimes import openvino

    monkeypatch.setattr(openvino, "CORE", core := mock.Mock(wraps=openvino.CORE))
    hardware.set_thread_limit(1)
    tfwave.denoise(NOISY, engine := get_local_engine(runtime="openvino"))
    assert engine.workers == 1
    assert {call.args[2]["INFERENCE_NUM_THREADS"] for call in core.compile_model.call_args_list} == {1}


def test_configure_tensorflow_sets_only_unset_options(eight_cpus, monkeypatch):
    monkeypatch.setattr(tf, "config", config := mock.create_autospec(tf.config))
    config.list_physical_devices.return_value = ["unset", "set"]
    config.experimental.get_memory_growth.side_effect = {"unset": None, "set": False}.get
    config.threading.get_intra_op_parallelism_threads.return_value = 0
    config.threading.get_inter_op_parallelism_threads.return_value = 5
    hardware.set_thread_limit(2)
    hardware.configure_tensorflow()
    config.experimental.set_memory_growth.assert_called_once_with("unset", True)
    config.threading.set_intra_op_parallelism_threads.assert_called_once_with(2)
    config.threading.set_inter_op_parallelism_threads.assert_called_once_with(5)


@pytest.mark.parametrize(("exact_float32", "expected"), [(True, False), (False, True)])
def test_tensorflow_runner_disables_tf32_only_during_exact_call(exact_float32, expected):
    from tfwave.inference.runtimes.tensorflow import TensorFlowRunner

    is_enabled = tf.config.experimental.tensor_float_32_execution_enabled
    tf.config.experimental.enable_tensor_float_32_execution(True)
    runner = TensorFlowRunner(GWNet((8,), (1,)), 3, False, exact_float32)
    runner.graph = lambda *inputs: [is_enabled()]
    assert runner(NOISY[None], NOISY.mean((0, 1))[None]) == expected
    assert is_enabled()
