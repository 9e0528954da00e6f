import subprocess
import sys

import pytest

SCRIPT = """
import importlib, pkgutil, sys
import keras
importlib.import_module(sys.argv[1])
registered = set(keras.saving.get_custom_objects())
for package in ("layers", "models", "noise", "optimization", "training"):
    path = importlib.import_module(f"tfwave.{package}").__path__
    for module in pkgutil.walk_packages(path, f"tfwave.{package}."):
        importlib.import_module(module.name)
assert {"tfwave>GWNet", "tfwave>Muon", "tfwave.noise>Gaussian"} <= registered, registered
print(sorted(keras.saving.get_custom_objects().keys() - registered))
"""


@pytest.mark.slow
@pytest.mark.parametrize("package", ["tfwave.layers", "tfwave.models"])
def test_documented_import_registers_every_serializable_class(package):
    process = subprocess.run([sys.executable, "-c", SCRIPT, package], capture_output=True, text=True)
    assert process.stdout == "[]\n", process.stderr[-1000:]
