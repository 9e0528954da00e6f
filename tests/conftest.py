import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Both runtimes send telemetry unless it is disabled, and tests import them directly.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of benchmark images and format samples, which are not distributed with tfwave."""
    directory = Path(os.environ.get("TFWAVE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("needs the benchmark images: set TFWAVE_DATA to their directory")
    return directory


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Run the test in `tmp_path`, with a umask of 022."""
    monkeypatch.chdir(tmp_path)
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)
