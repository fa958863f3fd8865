"""These tests need PyPI's torch for CUDA, Triton and nvcc. `make test-kernels` installs them."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest


def pytest_runtest_setup(item):
    if not all(map(importlib.util.find_spec, ("triton", "nvidia"))):
        pytest.skip("needs the environment of `make test-kernels`")


@pytest.fixture(scope="session")
def toolkit():
    """The environment in which nvcc, from pip, builds."""
    home = Path(importlib.util.find_spec("nvidia").submodule_search_locations[0], "cu13")
    path = os.pathsep.join(
        [str(Path(sys.executable).parent), str(home / "bin"), os.environ["PATH"]]
    )
    return os.environ | {"PATH": path, "CUDA_HOME": str(home), "LIBRARY_PATH": str(home / "lib")}
