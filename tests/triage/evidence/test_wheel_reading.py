"""The benchmark's reader of error messages, on the smallest library of the installed torch."""

import importlib
import platform
import shutil
from importlib.metadata import distribution

import pytest

from helpers import ON_PINNED_TORCH, ROOT


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64") or not shutil.which("c++filt"),
    reason="needs x86-64 Linux and c++filt",
)
@pytest.mark.skipif(not ON_PINNED_TORCH, reason="it reads the code of one compiler")
def test_a_message_is_put_together_around_its_values(monkeypatch):
    pytest.importorskip("numpy")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    reader = importlib.import_module("wheel_reading.messages")
    image = reader.Image(distribution("torch").locate_file("torch/lib/libc10.so"))
    read = {(one.exception, one.text) for one in reader.messages_of(image)}
    assert ("RuntimeError", "Device string must not be empty") in read
    assert ("IndexError", "Dimension specified as 11 but tensor has no dimensions") in read
