"""What an installation holds, where there is no checkout to fall back on."""

import contextlib
import importlib.metadata
import platform
import tarfile
import zipfile

import pytest
from scikit_build_core import build

from helpers import ROOT

PACKAGES = "fuzz", "triage"


def sources(*folders):
    found = (file for folder in folders for file in (ROOT / folder).rglob("*") if file.is_file())
    return {str(file.relative_to(ROOT)) for file in found if "__pycache__" not in file.parts}


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    """The folder that the source distribution unpacks to."""
    folder = tmp_path_factory.mktemp("sdist")
    with contextlib.chdir(ROOT):
        name = build.build_sdist(str(folder))
    with tarfile.open(folder / name) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        archive.extractall(folder)
    return folder / name.removesuffix(".tar.gz")


def test_the_sdist_has_all_that_the_build_reads(sdist):
    needed = sources(*PACKAGES, "native", "corpus") | {"CMakeLists.txt", "README.md", "LICENSE"}
    assert sorted(name for name in needed if not (sdist / name).is_file()) == []


def test_a_wheel_of_the_sdist_has_both_packages_whole_and_nothing_else(sdist, tmp_path):
    uncompiled = {"wheel.cmake": "false", "wheel.platlib": "true"}  # the next test has CMake's part
    with contextlib.chdir(sdist):
        name = build.build_wheel(str(tmp_path), uncompiled)
    with zipfile.ZipFile(tmp_path / name) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == {name.partition("/")[2] for name in sources(*PACKAGES)}


@pytest.mark.needs_runtime
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only there is every part built")
def test_cmake_installs_the_native_parts_and_the_data():
    """An editable install gets these by the same rules as a wheel."""
    needed = {
        "_native": ("libopfuzz_runtime.so", "libcudasim.so"),
        "_corpus": ("seeds.jsonl", "routes.jsonl"),
        "worker/_ops": ("lab.py", "lab.cpp", "faults.py", "faults.ptx", "faults.metal"),
    }
    installed = set(map(str, importlib.metadata.files("opfuzz")))
    assert {f"opfuzz/{folder}/{n}" for folder, names in needed.items() for n in names} <= installed
